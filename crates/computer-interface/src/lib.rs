//! What a computer looks like from outside. A hub and a host show their own copy of it, so that nothing from inside a
//! container runs on the hub's origin or describes a tool to a model.

/// The computer's `tools/list`, as JSON. A test of the computer keeps it true.
pub const TOOLS: &str = include_str!("../tools.json");

pub const PAGE: &str = include_str!("../page/index.html");

/// The page's content security policy, less who may frame it.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                          base-uri 'none'; form-action 'none'";

/// Room for the largest paste, as JSON.
pub const INPUT_BYTES: usize = 2 << 20;

/// The media type and the text of a file that the page loads from `viewer/`.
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
        "text/javascript": "main.js", "dom.js", "line.js", "screen.js", "stage.js", "pointer.js", "keyboard.js", "jobs.js", "activity.js", "files.js";
    }
}
