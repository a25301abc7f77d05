//! Checks that the manual's index lists every page, and that its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

fn pages_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| is_page(path))
}

/// The lines of a page that are outside its blocks of code.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut in_code = false;
    page.lines().filter(move |line| {
        let is_fence = line.trim_start().starts_with("```");
        in_code ^= is_fence;
        !in_code && !is_fence
    })
}

/// The targets of a page's links and images, other than those on the web.
fn relative_links(page: &str) -> impl Iterator<Item = &str> {
    prose(page)
        .flat_map(|line| line.split("](").skip(1))
        .filter_map(|rest| Some(rest.split_once(')')?.0))
        .filter(|target| !target.contains("://"))
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    prose(page).filter(|line| line.starts_with('#')).map(|line| {
        let mut text = line.trim_start_matches('#').trim().to_lowercase();
        if let Some((link_text, _)) = text.split_once("](") {
            text = link_text.to_owned();
        }
        text.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
        text.replace(' ', "-")
    })
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if anchor.is_empty() || !is_page(&target) {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|text| anchors(&text).any(|known| known == anchor))
}

#[test]
fn the_index_lists_every_page() {
    let docs = root().join("docs");
    let index = fs::read_to_string(docs.join("README.md")).unwrap();
    let missing: Vec<_> = pages_in(&docs)
        .filter(|page| !page.ends_with("README.md"))
        .filter(|page| !relative_links(&index).any(|link| docs.join(link) == *page))
        .collect();
    assert!(missing.is_empty(), "docs/README.md does not list {missing:#?}");
}

#[test]
fn every_link_resolves() {
    let mut broken = Vec::new();
    for page in pages_in(&root()).chain(pages_in(&root().join("docs"))) {
        let text = fs::read_to_string(&page).unwrap();
        let links = relative_links(&text).filter(|link| !resolves(&page, link));
        broken.extend(links.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let page = root().join("docs/graphs.md");
    assert!(resolves(&page, "#a-graphs-memory") && resolves(&page, "../README.md#example"));
    assert!(!resolves(&page, "#nowhere") && !resolves(&page, "nowhere.md"));
    let text = "[a](a.md) [b](https://b)\n```\n[c](c.md)\n```\n![d](d.png)";
    assert_eq!(Vec::from_iter(relative_links(text)), ["a.md", "d.png"]);
}
