//! The `capture` tool, which shows the screen and its widgets.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{ComputerCall, text};
use crate::desktop::Rect;

pub const DESCRIPTION: &str = "\
Shows the screen: a picture, and each window's widgets with their refs and screen positions. Narrow it with \
`window`, or see a `region` at full size. All coordinates are the screen's own pixels; a line says how the picture's \
map to them.";

const LONGEST_SIDE: u32 = 1280;
/// The most text that the widget tree may take in a result: about 15,000 tokens.
const TREE_BYTES: usize = 48_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CaptureArguments {
    /// tree: the picture and the widgets. image: only the picture. png: saves it unscaled to `path`.
    mode: CaptureMode,
    /// A window's id, or a part of one title.
    window: Option<String>,
    /// [x, y, width, height], shown at full size.
    region: Option<Rect>,
    /// For png: a file in the home.
    path: Option<PathBuf>,
    /// The longest to wait for the screen to stop changing: 300 by default, 2000 at most.
    settle_ms: Option<u64>,
    /// Leave the picture out if it is the same as your last one.
    if_changed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum CaptureMode {
    #[default]
    Tree,
    Image,
    Png,
}

pub async fn run(call: &ComputerCall, arguments: CaptureArguments) -> Result<CallToolResult> {
    let CaptureArguments { mode, window, region, path, settle_ms, if_changed } = arguments;
    let desktop = &call.computer.desktop;
    let display = desktop.display().await?;
    desktop.settle(Duration::from_millis(settle_ms.unwrap_or(300).min(2000))).await;
    ensure!(window.is_none() || region.is_none(), "give `window` or `region`, not both");
    ensure!(path.is_none() || mode == CaptureMode::Png, "`path` goes with the `mode` png");
    let window = window.map(|named| display.window(&named)).transpose()?;
    let area = match &window {
        Some(window) => display.clip(window.bounds).context("that window is off the screen")?,
        None => region.unwrap_or(display.screen),
    };
    let picture = display.picture(area)?;
    if mode == CaptureMode::Png {
        call.check_may_change()?;
        let home = &call.computer.home;
        let path = home.relative_path(
            &path.unwrap_or_else(|| format!("captures/{}.png", jiff::Timestamp::now().as_millisecond()).into()),
        )?;
        home.write(&path, &picture.png()?)?;
        return text(home.path.join(path).to_string_lossy());
    }

    // The widgets are read while the picture is made.
    let encoding = tokio::task::spawn_blocking(move || {
        let picture = if region.is_some() { picture } else { picture.within(LONGEST_SIDE)? };
        anyhow::Ok((picture.width, picture.height, picture.png()?))
    });
    let tree = match mode {
        CaptureMode::Tree => Some(tree(call, window.as_ref().map(|window| window.id.as_str()), area).await?),
        _ => None,
    };
    let (width, height, png) = encoding.await??;

    let mut hasher = DefaultHasher::new();
    (area, &png).hash(&mut hasher);
    let mut last_seen = desktop.last_seen.lock().expect("no panic under the lock");
    if last_seen.len() > 256 {
        last_seen.clear();
    }
    let unchanged = last_seen.insert(call.holder.clone(), hasher.finish()) == Some(hasher.finish());

    let [left, top, ..] = area;
    let scale = f64::from(area[2]) / f64::from(width);
    let same = if unchanged { " The screen is unchanged since your last capture." } else { "" };
    let mapping = format!(
        "The picture is {width}x{height}. Screen x = {left} + {scale:.4} * its x, and y = {top} + {scale:.4} * its \
         y.{same}"
    );
    let image = (!(unchanged && if_changed)).then(|| ContentBlock::image(STANDARD.encode(png), "image/png"));
    let mut result = CallToolResult::success(
        image.into_iter().chain([Some(mapping), tree.clone()].into_iter().flatten().map(ContentBlock::text)).collect(),
    );
    // Some clients show a model only the structured content, so it has the tree too.
    result.structured_content = Some(json!({
        "region": area,
        "width": width,
        "height": height,
        "scale": scale,
        "unchanged": unchanged,
        "tree": tree,
    }));
    Ok(result)
}

/// Captures the whole screen with its caption, once a new window has had a moment to draw itself.
pub async fn settled_picture(call: &ComputerCall) -> Result<Vec<ContentBlock>> {
    Ok(run(call, CaptureArguments { mode: CaptureMode::Image, settle_ms: Some(2000), ..CaptureArguments::default() })
        .await?
        .content)
}

/// Renders the windows and widgets within an area as text.
pub async fn tree(call: &ComputerCall, only: Option<&str>, area: Rect) -> Result<String> {
    let desktop = &call.computer.desktop;
    let display = desktop.display().await?;
    let (snapshot, mut windows) = desktop.widgets_and_windows(&display).await?;
    windows.retain(|window| only.is_none_or(|id| id == window.id));
    let mut tree = snapshot.render(&windows, area);
    for (title, [left, top, width, height]) in display.tray_icons().into_iter().filter(|_| only.is_none()) {
        tree += &format!("\ntray icon {} at {left},{top} {width}x{height}", json!(title));
    }
    if tree.len() > TREE_BYTES {
        tree.truncate(tree.floor_char_boundary(TREE_BYTES));
        tree += "\n[cut: narrow it with `window` or `region`]";
    }
    Ok(tree)
}
