//! `#[derive(Tree)]` and the containers.

use std::collections::HashMap;

use tallow::{Tensor, Tree};

use crate::support::counting;

#[derive(Tree, Clone)]
struct Pair<T>(T, Option<T>);

#[derive(Tree, Clone)]
enum Block {
    Skip,
    Scale(Tensor),
    Nested { inner: Box<Block> },
}

#[derive(Tree, Clone)]
struct Model {
    #[tree(rename = "LayerNorm")]
    norm: Pair<Tensor>,
    blocks: Vec<Block>,
    #[tree(flatten)]
    extras: HashMap<String, Tensor>,
    #[tree(static)]
    name: String,
    r#type: Tensor,
}

fn model() -> Model {
    let sized = |size| counting(&[size]);
    Model {
        norm: Pair(sized(1), None),
        blocks: vec![Block::Skip, Block::Nested { inner: Box::new(Block::Scale(sized(2))) }],
        extras: HashMap::from([("b".to_string(), sized(4)), ("a".to_string(), sized(3))]),
        name: "tiny".to_string(),
        r#type: sized(5),
    }
}

#[test]
fn tensors_are_named_by_their_paths() {
    let model: Box<dyn Tree> = Box::new(model());
    let names: Vec<_> = model.named_tensors().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["LayerNorm.0", "blocks.1.inner", "a", "b", "type"]);
    assert_eq!(model.element_count(), Ok(15));
}

#[test]
fn mapping_meets_tensors_in_the_same_order_and_keeps_settings() {
    let mut sizes = Vec::new();
    let summed = model().map_tensors(|tensor| {
        sizes.extend(tensor.shape().unwrap());
        tensor.sum(..)
    });
    assert_eq!(sizes, [1, 2, 3, 4, 5]);
    assert_eq!((summed.r#type.item(), summed.name.as_str()), (Ok(10), "tiny"));
}

#[test]
fn a_macro_can_derive_it_for_types_that_it_is_given() {
    macro_rules! wrapper {
        ($name:ident, $child:ident, $setting:ident) => {
            #[derive(Tree)]
            struct $name($child, #[tree(static)] $setting);
        };
    }
    wrapper!(Wrapper, Tensor, bool);
    assert_eq!(Wrapper(counting(&[2]), true).element_count(), Ok(2));
}
