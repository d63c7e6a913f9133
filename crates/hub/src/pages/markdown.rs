//! Renders a worker's words as Markdown. Its HTML stays text, an image is only a link, and a link leads only to the
//! web.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use tieline_core::text;

pub(super) fn render(words: &str) -> Markup {
    // `closers` has what closes each link that is open. An image can be inside a link, and a link cannot be.
    let words = text::plain(words);
    let mut closers = Vec::new();
    let events =
        Parser::new_ext(&words, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).map(|event| match event {
            Event::Html(raw) | Event::InlineHtml(raw) => Event::Text(raw),
            Event::SoftBreak => Event::HardBreak,
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                let address = url::Url::parse(&dest_url)
                    .ok()
                    .filter(|url| matches!(url.scheme(), "http" | "https") && closers.is_empty());
                closers.push(if address.is_some() { "</a>" } else { "" });
                let open = address.map(|url| {
                    html! { a href=(url) title=(url) rel="noreferrer" target="_blank" {} }.0.replace("</a>", "")
                });
                Event::InlineHtml(open.unwrap_or_default().into())
            }
            Event::End(TagEnd::Link | TagEnd::Image) => Event::InlineHtml(closers.pop().unwrap_or_default().into()),
            // A heading of a worker's must not pass for one of the page's.
            Event::Start(Tag::Heading { .. }) => Event::Html("<p><strong>".into()),
            Event::End(TagEnd::Heading(_)) => Event::Html("</strong></p>".into()),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            // A block's language would be a class and an alignment a style.
            Event::Start(Tag::CodeBlock(_)) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
            Event::Start(Tag::Table(columns)) => Event::Start(Tag::Table(vec![Alignment::None; columns.len()])),
            event => event,
        });
    let mut out = String::new();
    pulldown_cmark::html::push_html(&mut out, events);
    // A wide table scrolls, and a keyboard has to be able to scroll it. The worker's own `<` has been escaped.
    html! { div.markdown dir="auto" { (PreEscaped(out.replace("<table>", "<table tabindex=\"0\">"))) } }
}

/// Returns the start of a text without its Markdown, for a line that only refers to it.
pub(super) fn title(words: &str) -> String {
    let mut plain = String::new();
    for event in Parser::new_ext(text::head(words, 2000), Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Text(part) | Event::Code(part) | Event::Html(part) | Event::InlineHtml(part) => plain += &part,
            Event::SoftBreak | Event::HardBreak | Event::End(TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::Item) => {
                plain.push('\n')
            }
            _ => {}
        }
    }
    text::title(&plain)
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

    #[test]
    fn no_mix_of_markup_gives_a_tag_or_an_attribute_of_its_own() {
        let pieces = [
            "<script>",
            "<img src=x onerror=y>",
            "![a](https://x.example/\"y)",
            "[a](javascript:y)",
            "[",
            "](https://x.example/'> y)",
            "](//x.example)",
            "<https://x.example>",
            "\n",
            "\n\n",
            "```x y\"\n",
            "# ",
            "> ",
            "|a|\n|:-:|\n",
            "**",
            "`",
            "&lt;",
            "<!--",
            "1. ",
            "[a]: data:text/html,y\n",
            "[a]",
        ];
        let plain = [
            "p",
            "br /",
            "strong",
            "em",
            "del",
            "code",
            "pre",
            "blockquote",
            "ul",
            "ol",
            "li",
            "hr /",
            "table",
            "table tabindex=\"0\"",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
            "div",
            "a",
        ];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..3000 {
            let words: String = (0..8).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            let shown = super::render(&words).0;
            for tag in shown.split('<').skip(2).map(|rest| rest.split_once('>').unwrap().0) {
                let is_link = tag.starts_with("a href=\"https://x.example/") && tag.matches('"').count() == 8;
                assert!(is_link || plain.contains(&tag.trim_start_matches('/')), "{words:?} gave <{tag}>");
            }
        }
        assert!(
            super::render("**Done**, see [it](https://x.example)")
                .0
                .contains("<strong>Done</strong>, see <a href=\"https://x.example/\"")
        );
    }
}
