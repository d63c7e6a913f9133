//! The `input` tool, which drives the mouse, the keyboard and the clipboard.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use rmcp::model::{CallToolResult, JsonObject};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{ComputerCall, LONGEST_WAIT, capture, data, parse, text, wait, windows};
use crate::{
    desktop::{XDisplay, input::Point, snapshot::WidgetSnapshot, windows::Window},
    lease::PersonHasControl,
};

pub const DESCRIPTION: &str = "\
The mouse and keyboard. Aim at `x` and `y` in screen pixels, or at a widget's `ref` from capture. `type` takes any \
text; `fill` replaces the text of the field `ref`; `key` takes a `combo` like ctrl+s. An action waits for the screen \
to settle and says what changed, so there is often no need to capture after it. `batch` runs up to 10 `steps` with \
nothing between.";

/// How long an app gets to start reacting to input that it has read.
const REACTION_TIMEOUT: Duration = Duration::from_millis(60);
/// For text over this many bytes, turning off the apps' change reports saves more time than turning them on again
/// costs.
const LONG_TEXT_BYTES: usize = 50;
/// GTK shows a button that Enter chose as pressed for 250 ms, and only then clicks it.
const BUTTON_PRESS_DELAY: Duration = Duration::from_millis(320);
const MAX_LISTED_CHANGES: usize = 40;

#[derive(Deserialize, JsonSchema)]
pub struct InputArguments {
    action: InputAction,
    x: Option<i32>,
    y: Option<i32>,
    /// Where a drag ends.
    x2: Option<i32>,
    y2: Option<i32>,
    /// A widget, like n12, in place of x and y.
    #[serde(rename = "ref")]
    reference: Option<String>,
    /// up, down, left or right.
    direction: Option<String>,
    /// How far to scroll, 3 by default. With no direction, above 0 is up.
    clicks: Option<i32>,
    text: Option<String>,
    combo: Option<String>,
    /// Each has an `action` and its arguments. A step may also be `focus` with `window_id`, or `wait` with `text`.
    #[serde(default)]
    steps: Vec<JsonObject>,
    stop_on_error: Option<bool>,
    /// When to add the widgets to the result: final (the default for a batch), each or none.
    capture_after: Option<String>,
    capture_on_error: Option<bool>,
    /// The longest to wait for the screen to stop changing: 500 by default, 2000 at most.
    settle_ms: Option<u64>,
    #[schemars(skip)]
    window_id: Option<String>,
    #[schemars(skip)]
    timeout: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum InputAction {
    Click,
    #[serde(alias = "dclick")]
    DoubleClick,
    #[serde(alias = "rclick")]
    RightClick,
    Move,
    Drag,
    Scroll,
    Type,
    Fill,
    Key,
    Paste,
    ClipboardRead,
    ClipboardWrite,
    Batch,
    Focus,
    Wait,
}

pub async fn run(call: &ComputerCall, arguments: InputArguments) -> Result<CallToolResult> {
    let desktop = &call.computer.desktop;
    let started = Instant::now();
    let display = desktop.display().await?;
    if arguments.action == InputAction::ClipboardRead {
        return text(read_clipboard(call, &display).await?);
    }
    let is_batch = arguments.action == InputAction::Batch;
    let capture_after = arguments.capture_after.as_deref().unwrap_or(if is_batch { "final" } else { "none" });
    ensure!(["final", "each", "none"].contains(&capture_after), "`capture_after` is final, each or none");
    let _guard = timeout(Duration::from_secs(10), desktop.input_lock.lock())
        .await
        .context("another call is using the mouse and keyboard; try again")?;
    call.check_may_change()?;
    let before = desktop.widgets_and_windows(&display).await?;
    let longest = Duration::from_millis(arguments.settle_ms.unwrap_or(500).min(2000));
    display.take_damage();

    let mut result = json!({});
    let mut wants_tree = capture_after != "none";
    if is_batch {
        ensure!((1..=10).contains(&arguments.steps.len()), "a batch has 1 to 10 `steps`");
        let mut reports = Vec::new();
        for (index, step) in arguments.steps.iter().enumerate() {
            let begun = Instant::now();
            let outcome = async {
                act(
                    call,
                    &display,
                    &parse(step.clone())?,
                    longest,
                    (LONGEST_WAIT * 9 / 10).saturating_sub(started.elapsed()),
                )
                .await
            }
            .await;
            let outcome = match outcome {
                Err(error) if error.is::<PersonHasControl>() => {
                    return Err(error.context(format!("{index} steps were done")));
                }
                outcome => outcome,
            };
            let mut report =
                json!({ "index": index, "ok": outcome.is_ok(), "duration_ms": begun.elapsed().as_millis() });
            if let Ok(done) = &outcome {
                report["result"] = json!(done);
            }
            if let Err(error) = &outcome {
                report["error"] = json!(format!("{error:#}"));
                wants_tree |= arguments.capture_on_error.unwrap_or(true);
            }
            if capture_after == "each" {
                report["capture"] = capture::tree(call, None, display.screen).await?.into();
            }
            reports.push(report);
            if outcome.is_err() && arguments.stop_on_error.unwrap_or(true) {
                break;
            }
        }
        result = json!({ "steps": reports, "total_duration_ms": started.elapsed().as_millis() });
    } else {
        result["result"] = act(call, &display, &arguments, longest, LONGEST_WAIT * 9 / 10).await?.into();
    }

    let after = desktop.widgets_and_windows(&display).await?;
    let changes = changes((&before.0, &before.1), (&after.0, &after.1));
    let drawn = display.take_damage();
    let summary = match (drawn, changes.is_empty()) {
        (None, true) => "The screen is unchanged.".into(),
        (Some([left, top, width, height]), true) => {
            format!("Pixels changed at {left},{top} {width}x{height}, and no widget did.")
        }
        _ => changes.join("\n"),
    };
    result["changed"] = (drawn.is_some() || !changes.is_empty()).into();
    result["changes"] = summary.clone().into();
    if wants_tree {
        result["capture"] = capture::tree(call, None, display.screen).await?.into();
    }
    match &result["result"] {
        Value::String(done) if !wants_tree => Ok(with_data(text(format!("{done}\n{summary}"))?, &result)),
        _ => data(result),
    }
}

fn with_data(mut result: CallToolResult, value: &Value) -> CallToolResult {
    result.structured_content = Some(value.clone());
    result
}

/// Does one action and lets the screen settle. Returns what was done, in a word.
async fn act(
    call: &ComputerCall,
    display: &XDisplay,
    step: &InputArguments,
    longest: Duration,
    time_left: Duration,
) -> Result<String> {
    ensure!(!time_left.is_zero(), "the batch has run out of time");
    let sending = call.gate.enter()?;
    call.check_may_change()?;
    let desktop = &call.computer.desktop;
    let required_text = || step.text.as_deref().context("this action needs `text`");
    let click = async |button: u8, times: u32| {
        display.move_to(target_point(call, display, step).await?)?;
        display.click(button, times)?;
        // Keys go straight to the app, so they could overtake a click that the window manager still holds.
        display.sync_with_window_manager().await
    };
    let mut changes = desktop.watch();
    let done = match step.action {
        InputAction::Click => match &step.reference {
            Some(reference) if desktop.widgets.press_unplaced(reference).await? => Ok("clicked"),
            _ => click(1, 1).await.map(|()| "clicked"),
        },
        InputAction::DoubleClick => click(1, 2).await.map(|()| "double-clicked"),
        InputAction::RightClick => click(3, 1).await.map(|()| "right-clicked"),
        InputAction::Move => click(1, 0).await.map(|()| "moved"),
        InputAction::Drag => {
            let to = step.x2.zip(step.y2).context("a drag needs `x2` and `y2`")?;
            display.drag(target_point(call, display, step).await?, to).await.map(|()| "dragged")
        }
        InputAction::Scroll => {
            let button = match step.direction.as_deref().map(str::to_lowercase).as_deref() {
                None if step.clicks.is_some_and(|clicks| clicks > 0) => 4,
                Some("up") => 4,
                None | Some("down") => 5,
                Some("left") => 6,
                Some("right") => 7,
                Some(_) => bail!("`direction` is up, down, left or right"),
            };
            let times = step.clicks.unwrap_or(3).unsigned_abs();
            ensure!(times <= 1000, "`clicks` is at most 1000");
            let is_aimed = step.x.is_some() || step.reference.is_some();
            if is_aimed { click(button, times).await } else { display.click(button, times) }.map(|()| "scrolled")
        }
        InputAction::Type | InputAction::Paste => {
            let text = required_text()?;
            if step.reference.is_some() {
                click(1, 1).await?;
            }
            if step.action == InputAction::Type && text.len() > LONG_TEXT_BYTES {
                desktop.widgets.unsubscribe().await;
            }
            match step.action {
                InputAction::Type => type_text(call, display, text).await.map(|()| "typed"),
                _ => async {
                    call.gate.check().context("nothing was pasted")?;
                    display.write_clipboard(text)?;
                    display.press("ctrl+v").await
                }
                .await
                .map(|()| "pasted"),
            }
        }
        InputAction::Fill => desktop
            .widgets
            .fill(step.reference.as_deref().context("`fill` needs `ref`")?, required_text()?)
            .await
            .map(|()| "filled"),
        InputAction::Key => display.press(step.combo.as_deref().context("`key` needs `combo`")?).await.map(|()| "sent"),
        InputAction::ClipboardWrite => {
            return display.write_clipboard(required_text()?).map(|()| "clipboard set".into());
        }
        InputAction::ClipboardRead => return read_clipboard(call, display).await,
        InputAction::Focus => {
            windows::focus(call, display, step.window_id.as_deref().context("`focus` needs `window_id`")?)
                .await
                .map(|()| "focused")
        }
        InputAction::Wait => {
            drop(sending);
            return wait::until_shown(call, required_text()?, step.timeout, time_left).await;
        }
        InputAction::Batch => bail!("a batch cannot hold a batch"),
    }?;
    let is_frozen = display.sync_with_focused_app().await.is_err();
    drop(sending);
    let _ = timeout(REACTION_TIMEOUT.min(longest), changes.changed()).await;
    desktop.settle(longest).await;
    let is_enter = |combo: &str| ["enter", "return"].iter().any(|name| combo.to_lowercase().ends_with(name));
    if step.combo.as_deref().is_some_and(is_enter)
        || (step.action == InputAction::Type && required_text()?.ends_with('\n'))
    {
        changes.mark_unchanged();
        let _ = timeout(BUTTON_PRESS_DELAY.min(longest), changes.changed()).await;
        desktop.settle(longest).await;
    }
    Ok(if is_frozen { format!("{done}, but the focused app is not answering") } else { done.into() })
}

/// The clipboard is the person's own while they have control.
async fn read_clipboard(call: &ComputerCall, display: &XDisplay) -> Result<String> {
    let text = display.read_clipboard().await?;
    call.gate.check().context("the clipboard was not read").map(|()| text)
}

async fn type_text(call: &ComputerCall, display: &XDisplay, text: &str) -> Result<()> {
    let is_in_browser =
        || display.windows().is_ok_and(|all| all.iter().any(|window| window.focused && window.is_browser()));
    let chromium = call.computer.browser.running().filter(|_| is_in_browser());
    let before_burst = async || {
        // The browser's window reads keys far sooner than its page handles them.
        if let Some(chromium) = &chromium {
            chromium.catch_up().await;
        }
        call.gate.check()
    };
    display.type_text(text, before_burst).await
}

/// Returns the point that a step is aimed at. A widget's window is raised first, so that no other window gets the
/// click.
async fn target_point(call: &ComputerCall, display: &XDisplay, step: &InputArguments) -> Result<Point> {
    let Some(reference) = &step.reference else {
        return step.x.zip(step.y).context("this action needs `x` and `y`, or `ref`");
    };
    let (bounds, window) = call.computer.desktop.widgets.locate(reference).await?;
    let [left, top, width, height] =
        display.clip(bounds).with_context(|| format!("{reference} is off the screen; scroll to it"))?;
    let point = (left + width / 2, top + height / 2);
    if let Some(id) = window {
        let covers = |Window { bounds: [x, y, w, h], .. }: &Window| {
            (*x..x + w).contains(&point.0) && (*y..y + h).contains(&point.1)
        };
        let is_on_top = async || Ok(display.windows()?.into_iter().find(covers).filter(|window| window.id == id));
        if is_on_top().await?.is_none() {
            display.focus(&display.window(&id)?)?;
            let raised = call.computer.desktop.wait_until(Duration::from_secs(1), is_on_top).await?;
            raised.with_context(|| {
                format!("{reference} is behind another window or out of sight, so nothing was clicked")
            })?;
        }
    }
    call.gate.check().context("nothing was clicked").map(|()| point)
}

/// Lists the windows and widgets that came (+), went (-) and changed (~), one to a line.
fn changes(before: (&WidgetSnapshot, &[Window]), after: (&WidgetSnapshot, &[Window])) -> Vec<String> {
    /// Returns the id of each window and widget, the text that is compared, and the text that is shown.
    fn items((snapshot, windows): (&WidgetSnapshot, &[Window])) -> Vec<(String, String, String)> {
        let windows = windows.iter().map(|window| {
            (window.id.clone(), window.title.clone(), format!("window {} [{}]", json!(window.title), window.id))
        });
        windows
            .chain(snapshot.lines().map(|line| (line.reference.clone(), line.description.clone(), line.render())))
            .collect()
    }
    let old = items(before);
    let new = items(after);
    let mut unmatched: HashMap<_, _> = old.iter().map(|(id, description, _)| (id, description)).collect();
    let mut lines = after.0.notes.clone();
    for (id, description, shown) in &new {
        match unmatched.remove(id) {
            None => lines.push(format!("+ {shown}")),
            Some(was) if was != description => lines.push(format!("~ {shown}")),
            Some(_) => {}
        }
    }
    lines.extend(old.iter().filter(|(id, ..)| unmatched.contains_key(id)).map(|(.., shown)| format!("- {shown}")));
    if lines.len() > MAX_LISTED_CHANGES {
        let more = lines.split_off(MAX_LISTED_CHANGES).len();
        lines.push(format!("… and {more} more; capture to see all"));
    }
    lines
}
