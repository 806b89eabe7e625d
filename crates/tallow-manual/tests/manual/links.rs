//! Links between the pages, and from them into the repository.

use std::fs;
use std::path::{Path, PathBuf};

use crate::in_repository;

fn pages() -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir(in_repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension() == Some("md".as_ref()))
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The name by which a link finds a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages().chain([in_repository("README.md")]) {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&in_repository("README.md"));
    for page in pages() {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(readme.contains(&link), "the README has no link {link}");
    }
}
