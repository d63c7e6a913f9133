//! What a computer looks like from outside. A hub and a host show their own copy of it, so that nothing from inside a
//! container runs on the hub's origin or describes a tool to a model.

/// The computer's `tools/list`, as JSON. A test in the computer's crate keeps the file up to date.
pub const TOOLS: &str = include_str!("../tools.json");

pub const PAGE: &str = include_str!("../page/index.html");

/// The page's content security policy, without `frame-ancestors`, which each server adds.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                          base-uri 'none'; form-action 'none'";

/// The largest message from the page, which has room for the largest paste as JSON.
pub const INPUT_BYTES: usize = 2 << 20;

/// Returns the media type and the text of a file that the page loads from `viewer/`.
pub fn asset(name: &str) -> Option<(&'static str, &'static str)> {
    macro_rules! files {
        ($($kind:literal: $($file:literal),+;)+) => {
            match name {
                $($($file => Some((concat!($kind, "; charset=utf-8"), include_str!(concat!("../page/", $file)))),)+)+
                _ => None,
            }
        };
    }
    files! {
        "text/css": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript": "main.js", "dom.js", "connection.js", "control.js", "screen.js", "stage.js", "pointer.js",
            "keyboard.js", "jobs.js", "activity.js", "files.js";
    }
}
