//! Every link in the docs has a target, and every test that the docs cite exists.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Parser, Tag};
use tieline_testkit::golden;

/// Returns the anchors that GitHub makes from a page's headings.
fn anchors(page: &str) -> HashSet<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
    };
    page.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// Returns the Markdown files in a folder and in all the folders below it.
fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(markdown_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            files.push(path);
        }
    }
    files
}

/// Says why a link is broken, if it is. A link's title names a test, which has to appear in the linked file.
fn link_fault(page: &Path, address: &str, title: &str) -> Option<&'static str> {
    let (file, anchor) = address.split_once('#').unwrap_or((address, ""));
    let target = if file.is_empty() { page.to_path_buf() } else { page.parent()?.join(file) };
    let contents = fs::read_to_string(&target).unwrap_or_default();
    if !target.exists() {
        Some("no such file")
    } else if !anchor.is_empty() && !anchors(&contents).contains(anchor) {
        Some("no such heading")
    } else if !contents.contains(title) {
        Some("no such test")
    } else {
        None
    }
}

#[test]
fn every_link_leads_to_its_file_heading_or_test() {
    let mut pages = markdown_files(&golden::root().join("docs"));
    pages.push(golden::root().join("README.md"));
    pages.push(golden::root().join("CHANGELOG.md"));
    let mut faults = Vec::new();
    for page in pages {
        let markdown = fs::read_to_string(&page).unwrap();
        for event in Parser::new(&markdown) {
            if let Event::Start(Tag::Link { dest_url, title, .. } | Tag::Image { dest_url, title, .. }) = event
                && !dest_url.contains("://")
                && let Some(reason) = link_fault(&page, &dest_url, &title)
            {
                faults.push(format!("{}: {dest_url} {title}: {reason}", page.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_security_claim_cites_a_test() {
    let page = fs::read_to_string(golden::root().join("docs/reference/security.md")).unwrap();
    let tables = page.split("\n\n").filter(|block| block.lines().next().is_some_and(|head| head.ends_with("| Test |")));
    let claims: Vec<_> = tables.flat_map(|table| table.lines().skip(2)).collect();
    assert!(claims.len() > 20, "the tables of claims were not found");
    for claim in claims {
        assert!(claim.contains(".rs \"") || claim.contains(".js \""), "no test: {claim}");
    }
}
