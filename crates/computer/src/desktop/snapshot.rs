//! The widgets at one moment, and their rendering as text.

use super::{Rect, windows::Window};

pub struct WidgetLine {
    pub reference: String,
    pub depth: usize,
    /// The role, name, value and states, with no position.
    pub description: String,
    /// The name and value as they are, for searching.
    pub text: String,
    pub bounds: Rect,
}

/// A top-level widget and all that shows in it.
pub struct TopLevelWidget {
    pub window: Option<String>,
    pub lines: Vec<WidgetLine>,
}

#[derive(Default)]
pub struct WidgetSnapshot {
    pub frames: Vec<TopLevelWidget>,
    pub notes: Vec<String>,
}

impl WidgetSnapshot {
    pub fn lines(&self) -> impl Iterator<Item = &WidgetLine> {
        self.frames.iter().flat_map(|frame| &frame.lines)
    }

    /// Renders each window with its widgets, within an area. Menus and other pop-ups have no window, and come first.
    pub fn render(&self, windows: &[Window], [left, top, width, height]: Rect) -> String {
        let touches = |[x, y, w, h]: Rect| {
            x < left + width && y < top + height && x.saturating_add(w) > left && y.saturating_add(h) > top
        };
        let widgets = |window: Option<&String>| {
            let lines =
                self.frames.iter().filter(|frame| frame.window.as_ref() == window).flat_map(|frame| &frame.lines);
            lines
                .filter(|line| touches(line.bounds))
                .map(|line| format!("\n{}{}", "  ".repeat(line.depth + 1), line.render()))
                .collect::<String>()
        };
        let mut parts = self.notes.clone();
        parts.extend(Some(widgets(None)).filter(|lines| !lines.is_empty()).map(|lines| format!("pop-up{lines}")));
        for window in windows.iter().filter(|window| touches(window.bounds)) {
            let title = serde_json::json!(window.title);
            let focus = if window.focused { " focused" } else { "" };
            parts.push(format!(
                "window {title} [{}]{focus} {}{}",
                window.id,
                describe_bounds(window.bounds),
                widgets(Some(&window.id))
            ));
        }
        if parts.is_empty() { "No window is open there.".into() } else { parts.join("\n") }
    }
}

impl WidgetLine {
    pub fn render(&self) -> String {
        format!("{} {}", self.description, describe_bounds(self.bounds))
    }
}

fn describe_bounds([x, y, width, height]: Rect) -> String {
    format!("at {x},{y} {width}x{height}")
}
