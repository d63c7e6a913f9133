//! The docs lead where they say, and the tests that they cite exist.

use std::{collections::HashSet, fs, path::Path};

use pulldown_cmark::{Event, Parser, Tag};
use tieline_testkit::golden;

/// As GitHub makes them from the headings.
fn anchors(page: &str) -> HashSet<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
    };
    page.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn fault(page: &Path, address: &str, title: &str) -> Option<&'static str> {
    let (file, anchor) = address.split_once('#').unwrap_or((address, ""));
    let target = if file.is_empty() { page.into() } else { page.parent()?.join(file) };
    let words = fs::read_to_string(&target).unwrap_or_default();
    match () {
        () if !target.exists() => Some("no such file"),
        () if !anchor.is_empty() && !anchors(&words).contains(anchor) => Some("no such heading"),
        () if !words.contains(title) => Some("no such test"),
        () => None,
    }
}

#[test]
fn every_link_leads_to_its_file_heading_or_test() {
    let docs = fs::read_dir(golden::root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([golden::root().join("README.md")]);
    let mut faults = Vec::new();
    for page in pages {
        for event in Parser::new(&fs::read_to_string(&page).unwrap()) {
            if let Event::Start(Tag::Link { dest_url, title, .. } | Tag::Image { dest_url, title, .. }) = event
                && !dest_url.contains("://")
            {
                faults.extend(
                    fault(&page, &dest_url, &title).map(|why| format!("{}: {dest_url} {title}: {why}", page.display())),
                );
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_security_claim_cites_a_test() {
    let page = fs::read_to_string(golden::root().join("docs/security.md")).unwrap();
    let tables = page.split("\n\n").filter(|block| block.lines().next().is_some_and(|head| head.ends_with("| Test |")));
    let claims: Vec<_> = tables.flat_map(|table| table.lines().skip(2)).collect();
    assert!(claims.len() > 20, "the tables of claims were not found");
    claims.iter().for_each(|claim| assert!(claim.contains(".rs \"") || claim.contains(".js \""), "no test: {claim}"));
}
