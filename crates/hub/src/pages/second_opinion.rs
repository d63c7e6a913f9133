//! Shows a reviewer's findings, always labelled as a model's. The script also shows each under its line.

use maud::{Markup, html};
use serde_json::json;
use tieline_core::{Evidence, RaceComparison, SecondOpinion, text};

use crate::reviews::CommentAnchor;

const TEXT_BYTES: usize = 2000;
const FINDINGS_SHOWN: usize = 30;

/// Renders what came of the review, in one line.
pub(super) fn outcome(opinion: Option<&SecondOpinion>) -> Markup {
    html! {
        @if let Some(opinion) = opinion {
            p.check {
                span.badge.asks[opinion.problem.is_some() || !opinion.findings.is_empty()] { "Second opinion" }
                span { (opinion.describe()) @if let Some(problem) = &opinion.problem { ": " (words(problem)) } }
            }
        }
    }
}

pub(super) fn findings(evidence: Option<&Evidence>) -> Markup {
    let Some((opinion, commit)) =
        evidence.and_then(|evidence| Some((evidence.second_opinion.as_ref()?, &evidence.commit)))
    else {
        return html! {};
    };
    html! {
        @if !opinion.summary.is_empty() || !opinion.findings.is_empty() {
            details #second-opinion .card open[!opinion.findings.is_empty()] {
                summary { b { (opinion.describe()) } }
                div.stack {
                    p.words dir="auto" { (words(&opinion.summary)) }
                    @for (index, finding) in opinion.findings.iter().take(FINDINGS_SHOWN).enumerate() {
                        @let anchor = CommentAnchor {
                            path: finding.path.clone().unwrap_or_default(),
                            version: commit.clone(),
                            last_line: finding.line.unwrap_or(0),
                            rows: vec![" ".into()],
                            ..CommentAnchor::default()
                        };
                        article.comment.finding id={ "finding-" (index) } data-id={ "finding " (index) } data-anchor=(json!(anchor)) {
                            p.meta {
                                span.badge.review { "A model's finding" } span { (opinion.reviewer) }
                                @if let Some(path) = &finding.path {
                                    span.place { code { (text::visible(&words(path))) } @if let Some(line) = finding.line { ", line " (line) } }
                                }
                            }
                            p.words dir="auto" { (words(&finding.text)) }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn comparison(comparison: Option<&RaceComparison>) -> Markup {
    html! {
        @if let Some(comparison) = comparison {
            section.card { p { b { "The reviewer " (comparison.describe()) } } p.words dir="auto" { (words(&comparison.text)) } }
        }
    }
}

fn words(text: &str) -> String {
    text::shorten(&text::plain(text), TEXT_BYTES).into()
}
