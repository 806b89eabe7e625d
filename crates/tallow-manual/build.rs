//! Makes a test of each page of the manual. docs/extending.md has the rules that a page follows.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    // `cargo package --workspace` builds a copy that has no pages beside it. Its tests then don't compile.
    let Ok(entries) = fs::read_dir("../../docs") else { return };
    let files = entries.map(|entry| entry.unwrap().path());
    let mut tests = String::new();
    for page in files.chain(["../../README.md".into()]).filter(|file| file.extension() == Some("md".as_ref()))
    {
        let name = page.file_stem().unwrap().to_string_lossy().to_lowercase().replace('-', "_");
        if let Some(program) = program(&page) {
            let path = out.join(format!("{name}.md.rs"));
            fs::write(&path, program).unwrap();
            writeln!(tests, "#[test] fn {name}() {{ crate::run(|| include!({path:?})) }}").unwrap();
        }
    }
    fs::write(out.join("pages.rs"), tests).unwrap();
}

/// A page's code as one block, if it has any. Each line keeps its number, so messages point into the page.
///
/// Every piece opens a scope that lasts to the end, so that later ones can use its names or give them anew.
fn program(page: &Path) -> Option<String> {
    let (mut program, mut scopes) = (String::from("{"), 0);
    let text = fs::read_to_string(page).unwrap();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let Some((end, opening, closing)) = piece(line.trim()) else {
            program.push('\n');
            continue;
        };
        let code: String =
            lines.by_ref().take_while(|line| line.trim() != end).flat_map(|line| [line, "\n"]).collect();
        let call = if code.lines().any(|line| line.starts_with("fn main()")) { "main()?;" } else { "" };
        writeln!(program, "{{{opening}\n{code}{call}{closing}").unwrap();
        scopes += 1;
    }
    (scopes > 0).then(|| format!("{program}Ok(()){}}}", "}".repeat(scopes)))
}

/// If `line` starts a piece of Rust: the line that ends it, and what goes before and after its code.
fn piece(line: &str) -> Option<(&'static str, String, &'static str)> {
    if line == "<!-- rust" {
        return Some(("-->", String::new(), ""));
    }
    let tag = line.strip_prefix("```rust").or(line.strip_prefix("```rs"))?.trim_start_matches([',', ' ']);
    Some(match (tag, tag.strip_prefix("from=")) {
        ("", _) => ("```", String::new(), ""),
        ("no_run", _) => ("```", "if false {".into(), "}"),
        (_, Some(file)) => ("```", format!("crate::assert_quotes({file:?}, r####\""), "\"####);"),
        _ => ("```", format!("compile_error!({:?});", format!("unknown tag `{tag}`")), ""),
    })
}
