//! `#[derive(Tree)]`. The trait's documentation describes its attributes.

#![forbid(unsafe_code)]

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, LitStr, Member, Result, WherePredicate, parse_quote};

/// Derives `Tree` for a struct or an enum whose fields are trees, or are marked `#[tree(static)]`.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(input).and_then(expand).unwrap_or_else(Error::into_compile_error).into()
}

/// What a field is to its tree.
enum Role {
    Child { name: Option<String> },
    Flattened,
    Setting,
}

impl Role {
    fn of(field: &Field) -> Result<Role> {
        let mut role = Role::Child { name: field.ident.as_ref().map(|name| name.unraw().to_string()) };
        for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("tree")) {
            attribute.parse_nested_meta(|option| {
                role = match option.path.get_ident().map(ToString::to_string).as_deref() {
                    Some("static") => Role::Setting,
                    Some("flatten") => Role::Flattened,
                    Some("rename") => Role::Child { name: Some(option.value()?.parse::<LitStr>()?.value()) },
                    _ => return Err(option.error("expected `static`, `flatten` or `rename = \"...\"`")),
                };
                Ok(())
            })?;
        }
        Ok(role)
    }
}

/// The match arms of the two walks, and the bounds that they need.
#[derive(Default)]
struct Walks {
    shared: TokenStream,
    mutable: TokenStream,
    bounds: Vec<WherePredicate>,
}

impl Walks {
    fn add_arm(&mut self, path: TokenStream, fields: &Fields, first: TokenStream) -> Result<()> {
        // Written inside `quote_spanned!`, these would take the hygiene of a type that a macro was given.
        let (visitor, visit) = (quote!(visitor), quote!(visit));
        let (mut pattern, mut shared, mut mutable) = (quote!(), first, quote!());
        for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
            let (value, ty) = (format_ident!("field_{index}"), &field.ty);
            let is_only_field = fields.len() == 1 && matches!(member, Member::Unnamed(_));
            let role = Role::of(field)?;
            pattern.extend(quote!(#member: #value,));
            shared.extend(match &role {
                Role::Setting => quote_spanned!(ty.span()=> #visitor.setting(#value);),
                Role::Child { name: Some(name) } => {
                    quote_spanned!(ty.span()=> #visitor.child(::tallow::__macros::Key::Name(#name), #value);)
                }
                Role::Child { name: None } if !is_only_field => {
                    quote_spanned!(ty.span()=> #visitor.child(::tallow::__macros::Key::Index(#index), #value);)
                }
                _ => quote_spanned!(ty.span()=> ::tallow::Tree::walk(#value, #visitor);),
            });
            if let Role::Setting = role {
                self.bounds.push(parse_quote!(#ty: ::tallow::__macros::Setting));
            } else {
                self.bounds.push(parse_quote!(#ty: ::tallow::Tree));
                mutable.extend(quote_spanned!(ty.span()=> ::tallow::Tree::walk_mut(#value, #visit);));
            }
        }
        self.shared.extend(quote!(#path { #pattern } => { #shared }));
        self.mutable.extend(quote!(#path { #pattern } => { #mutable }));
        Ok(())
    }
}

fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let mut walks = Walks::default();
    match &input.data {
        Data::Struct(data) => walks.add_arm(quote!(Self), &data.fields, quote!())?,
        Data::Enum(data) => {
            for variant in &data.variants {
                let (name, label) = (&variant.ident, variant.ident.to_string());
                walks.add_arm(quote!(Self::#name), &variant.fields, quote!(visitor.setting(&#label);))?;
            }
        }
        Data::Union(_) => return Err(Error::new(input.span(), "a union can't be a Tree")),
    }
    let Walks { shared, mutable, bounds } = walks;
    // Bounds on a recursive type's fields would never resolve, so only generic types get them.
    if input.generics.type_params().next().is_some() {
        input.generics.make_where_clause().predicates.extend(bounds);
    }
    let name = &input.ident;
    let (parameters, arguments, where_clause) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        #[allow(unused_variables)]
        impl #parameters ::tallow::Tree for #name #arguments #where_clause {
            fn walk<'tree>(&'tree self, visitor: &mut dyn ::tallow::__macros::Visitor<'tree>) {
                match self { #shared }
            }

            fn walk_mut(&mut self, visit: &mut dyn FnMut(::tallow::__macros::Leaf)) {
                match self { #mutable }
            }
        }
    })
}
