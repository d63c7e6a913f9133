//! The `windows` tool. Every action returns only once the window manager shows that it took effect.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{ComputerCall, data};
use crate::desktop::{Rect, XDisplay, windows::Window};

pub const DESCRIPTION: &str = "\
Lists, focuses, closes, maximizes and tiles windows, and checks that it happened. `tile` puts `primary_id` on the \
left and `observer_id` on the right; with no ids, Chromium or else the top window goes left and the rest are stacked.";

/// How many pixels smaller than its tile a window may be, since terminals grow only by whole characters.
const SIZE_SLACK: i32 = 32;

#[derive(Deserialize, JsonSchema)]
pub struct WindowsArguments {
    action: WindowsAction,
    /// A window's id, or a part of one title.
    window_id: Option<String>,
    #[serde(default)]
    unmaximize: bool,
    primary_id: Option<String>,
    observer_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WindowsAction {
    List,
    Focus,
    Close,
    Maximize,
    Tile,
}

pub async fn run(call: &ComputerCall, arguments: WindowsArguments) -> Result<CallToolResult> {
    let WindowsArguments { action, window_id, unmaximize, primary_id, observer_id } = arguments;
    let display = call.computer.desktop.display().await?;
    if action == WindowsAction::List {
        return data(display.windows()?);
    }
    let _guard = call.computer.desktop.input_lock.lock().await;
    call.check_may_change()?;
    let named = || display.window(window_id.as_deref().context("this action needs `window_id`")?);
    match action {
        WindowsAction::List => {}
        WindowsAction::Focus => focus(call, &display, &named()?.id).await?,
        WindowsAction::Close => {
            let window = named()?;
            display.close(&window)?;
            verify(call, &display, &window, "close; it may be asking something, or frozen", |now| now.is_none())
                .await?;
        }
        WindowsAction::Maximize => maximize(call, &display, &named()?, !unmaximize).await?,
        WindowsAction::Tile => match (primary_id, observer_id) {
            (Some(primary), Some(observer)) => {
                tile(call, &display, vec![display.window(&primary)?, display.window(&observer)?]).await?
            }
            (None, None) => {
                let mut windows = display.windows()?;
                windows.sort_by_key(|window| !window.is_browser());
                tile(call, &display, windows).await?;
            }
            _ => bail!("give both `primary_id` and `observer_id`, or neither"),
        },
    }
    data(json!({ "ok": true, "action": action, "window_id": window_id, "windows": display.windows()? }))
}

async fn verify(
    call: &ComputerCall,
    display: &XDisplay,
    window: &Window,
    what: &str,
    is_done: impl Fn(Option<&Window>) -> bool,
) -> Result<()> {
    let look = async || Ok(is_done(display.windows()?.iter().find(|now| now.id == window.id)).then_some(()));
    // The window manager changes a window's state, frame and place one by one, so a look in between sees a mixture.
    display.sync_with_window_manager().await?;
    let done = call.computer.desktop.wait_until(Duration::from_secs(3), look).await?;
    done.with_context(|| {
        format!("the window {:?} did not {what}. Windows now: {}", window.title, json!(display.windows().ok()))
    })
}

pub async fn focus(call: &ComputerCall, display: &XDisplay, named: &str) -> Result<()> {
    let window = display.window(named)?;
    call.gate.check()?;
    display.focus(&window)?;
    verify(call, display, &window, "take the focus; a dialog may hold it", |now| now.is_some_and(|now| now.focused))
        .await
}

async fn maximize(call: &ComputerCall, display: &XDisplay, window: &Window, on: bool) -> Result<()> {
    display.maximize(window, on)?;
    verify(call, display, window, "change its size; it may be fixed", |now| now.is_some_and(|now| now.maximized == on))
        .await
}

async fn tile(call: &ComputerCall, display: &XDisplay, windows: Vec<Window>) -> Result<()> {
    ensure!(windows.len() != 2 || windows[0].id != windows[1].id, "`primary_id` and `observer_id` are the same window");
    let places = layout(&windows, display.screen, call.computer.config.gutter.into())?;
    for (window, place) in windows.iter().zip(places).rev() {
        maximize(call, display, window, false).await?;
        call.gate.check().context("some of the windows were placed")?;
        // The window is read again, because its frame is thicker once it is not maximized.
        display.place(&display.window(&window.id)?, place)?;
        display.focus(window)?;
        let fits = |now: &Window| {
            now.bounds[..2] == place[..2]
                && (2..4).all(|side| (0..SIZE_SLACK).contains(&(place[side] - now.bounds[side])))
        };
        verify(call, display, window, &format!("move to {place:?}; its size may be fixed"), |now| {
            now.is_some_and(fits)
        })
        .await?;
    }
    Ok(())
}

/// Places the first window on the left two thirds, and the rest in a column.
fn layout(windows: &[Window], [.., width, height]: Rect, gap: i32) -> Result<Vec<Rect>> {
    let width = width - 2 * gap;
    let height = height - 2 * gap;
    let [first, rest @ ..] = windows else { return Ok(Vec::new()) };
    let column = rest.iter().map(|window| window.minimum_size[0].saturating_add(gap)).max().unwrap_or(0);
    let split = if rest.is_empty() { width } else { (width * 2 / 3).max(first.minimum_size[0]).min(width - column) };
    let row = (height + gap) / rest.len().max(1) as i32;
    let rows = (0..rest.len() as i32).map(|index| [2 * gap + split, gap + index * row, width - split - gap, row - gap]);
    let places: Vec<_> = [[gap, gap, split, height]].into_iter().chain(rows).collect();
    let fits =
        |(window, place): (&Window, &Rect)| window.minimum_size[0] <= place[2] && window.minimum_size[1] <= place[3];
    ensure!(
        windows.iter().zip(&places).all(fits),
        "these windows cannot be made small enough, so none was moved; close one, or name two"
    );
    Ok(places)
}
