//! Clicks, hovers and scrolls. In a tab that plays a phone, a finger does the clicking.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BrowserPage, act::ignore_blocked, read::Element, state::Document};

/// How long an element gets to show, be uncovered, be enabled and come to rest.
pub const ELEMENT_READY_TIMEOUT: Duration = Duration::from_secs(3);
/// Some controls show only while the pointer is near. By this attempt they have been scrolled to every place.
const HOVERING_ATTEMPT: u32 = 3;
pub(super) const MOUSE: &str = "Input.dispatchMouseEvent";
pub(super) const TOUCH: &str = "Input.dispatchTouchEvent";

/// A point in CSS pixels.
pub type PagePoint = [f64; 2];

#[derive(Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MouseButton {
    #[default]
    Left,
    Right,
    Middle,
    #[serde(alias = "dbl")]
    Double,
}

/// Some words in the page.
#[derive(Clone, Serialize)]
pub struct Words {
    pub text: String,
    /// Later words, with which a selection ends.
    pub through: Option<String>,
    /// Which of several places with these words is meant.
    pub index: Option<usize>,
}

/// A place to point at: an element or the viewport, narrowed to a point or to some words in it.
#[derive(Clone, Default)]
pub struct Spot {
    pub element: Option<Element>,
    pub at: Option<PagePoint>,
    pub words: Option<Words>,
}

#[derive(Deserialize)]
struct ScrollPosition {
    size: PagePoint,
    viewport: PagePoint,
    offset: PagePoint,
    range: PagePoint,
}

impl Spot {
    pub fn of(element: &Element) -> Self {
        Self { element: Some(element.clone()), ..Self::default() }
    }

    pub fn is_given(&self) -> bool {
        self.element.is_some() || self.at.is_some() || self.words.is_some()
    }

    pub(super) fn for_script(&self) -> Value {
        json!({ "ref": self.element.as_ref().map(|element| element.number), "at": self.at, "words": self.words })
    }

    pub(super) fn frames(&self) -> &[(Document, u64)] {
        self.element.as_ref().map_or(&[], |element| &element.frames)
    }

    pub(super) fn name(&self) -> String {
        match (&self.words, &self.element) {
            (Some(words), _) => json!(words.text).to_string(),
            (None, Some(element)) => format!("e{}", element.number),
            (None, None) => "that point".into(),
        }
    }
}

pub(super) fn point_of(aim: &Value) -> PagePoint {
    ["x", "y"].map(|axis| aim[axis].as_f64().unwrap_or_default())
}

pub(super) fn mouse_move([x, y]: PagePoint) -> Value {
    json!({ "type": "mouseMoved", "x": x, "y": y })
}

pub(super) fn mouse_button(kind: &str, [x, y]: PagePoint, button: &str, count: u32) -> Value {
    json!({ "type": kind, "x": x, "y": y, "button": button, "clickCount": count })
}

pub(super) fn finger(kind: &str, points: &[PagePoint]) -> Value {
    json!({ "type": kind, "touchPoints": points.iter().map(|[x, y]| json!({ "x": x, "y": y })).collect::<Vec<_>>() })
}

impl BrowserPage {
    pub(super) fn is_phone(&self) -> bool {
        self.with_tab(|tab| tab.is_phone).unwrap_or(false)
    }

    pub(super) async fn document_of(&self, spot: &Spot) -> Result<Document> {
        match &spot.element {
            Some(element) => Ok(element.document.clone()),
            None => self.top_document().await,
        }
    }

    /// Sends the events that `events` makes for a point of the spot. Retries until they reach that spot and nothing
    /// else, and returns the point.
    pub(super) async fn point_at(
        &self,
        spot: &Spot,
        method: &str,
        events: impl Fn(PagePoint) -> Vec<Value>,
    ) -> Result<PagePoint> {
        ensure!(spot.is_given(), "this action needs `ref`, `text` or `at`");
        let started = Instant::now();
        let document = &self.document_of(spot).await?;
        let name = spot.name();
        let may_be_disabled =
            events([0.0; 2]).iter().all(|event| matches!(event["type"].as_str(), Some("mouseMoved" | "mouseWheel")));
        let mut attempt = 0;
        loop {
            let is_last = started.elapsed() > ELEMENT_READY_TIMEOUT;
            let sending = self.gate.enter().with_context(|| format!("nothing was done to {name}"))?;
            let mut aim =
                self.run(document, "aim", json!([spot.for_script(), attempt, is_last, may_be_disabled])).await?;
            if method == MOUSE && !aim["leaveFrom"].is_null() {
                self.move_within(spot, &aim["leaveFrom"]).await?;
            }
            for (outer, frame) in spot.frames() {
                if aim["notYet"].is_null() {
                    aim = self.run(outer, "aimThrough", json!([frame, aim])).await?;
                }
            }
            if aim["notYet"].is_null() {
                self.send_input(method, events(point_of(&aim))).await?;
            }
            if attempt == HOVERING_ATTEMPT && !aim["hoverAt"].is_null() {
                self.move_within(spot, &aim["hoverAt"]).await?;
            }
            let mut has_missed = false;
            for document in [document].into_iter().chain(spot.frames().iter().map(|(outer, _)| outer)) {
                has_missed |= self.run(document, "takeClickMissed", json!([])).await.is_ok_and(|missed| missed == true);
            }
            drop(sending);
            match aim["notYet"].as_str().or(has_missed.then_some("keeps moving away from the pointer")) {
                Some(why) if is_last => bail!("{name} {why}, so nothing was done"),
                Some(_) => attempt += 1,
                None => return Ok(point_of(&aim)),
            }
        }
    }

    /// Moves the mouse to a point of the spot's own document. The caller has entered the gate.
    async fn move_within(&self, spot: &Spot, point: &Value) -> Result<()> {
        let origin = self.frame_origin(spot.frames()).await?;
        self.send_input(MOUSE, vec![mouse_move([0, 1].map(|axis| origin[axis] + point_of(point)[axis]))]).await
    }

    pub async fn click(&self, spot: &Spot, button: MouseButton) -> Result<()> {
        let (name, clicks) = match button {
            MouseButton::Left => ("left", 1),
            MouseButton::Double => ("left", 2),
            MouseButton::Right => ("right", 1),
            MouseButton::Middle => ("middle", 1),
        };
        if self.is_phone() && name == "left" {
            let taps = |at| (0..clicks).flat_map(|_| [finger("touchStart", &[at]), finger("touchEnd", &[])]).collect();
            return self.point_at(spot, TOUCH, taps).await.map(drop);
        }
        let clicks = |at| {
            let click = |count| ["mousePressed", "mouseReleased"].map(|kind| mouse_button(kind, at, name, count));
            [mouse_move(at)].into_iter().chain((1..=clicks).flat_map(click)).collect()
        };
        self.point_at(spot, MOUSE, clicks).await.map(drop)
    }

    pub async fn hover(&self, spot: &Spot) -> Result<()> {
        self.point_at(spot, MOUSE, |at| vec![mouse_move(at)]).await?;
        ignore_blocked(self.run(&self.document_of(spot).await?, "waitForHoverDelay", json!([])).await).map(drop)
    }

    /// Turns the wheel over an element or the middle of the page, by most of what shows of it. Says where that led.
    pub async fn scroll(&self, element: Option<&Element>, direction: &str) -> Result<()> {
        let (axis, sign) = match direction.to_lowercase().as_str() {
            "down" => (1, 1.0),
            "up" => (1, -1.0),
            "right" => (0, 1.0),
            "left" => (0, -1.0),
            _ => bail!("`direction` is up, down, left or right"),
        };
        let spot = Spot { element: element.cloned(), ..Spot::default() };
        let document = self.document_of(&spot).await?;
        let position = async || -> Result<ScrollPosition> {
            let arguments = json!([element.map(|element| element.number)]);
            Ok(serde_json::from_value(self.run(&document, "scrollPosition", arguments).await?)?)
        };
        let before = position().await?;
        let mut delta = [0.0; 2];
        delta[axis] = sign * before.size[axis] * 0.8;
        let wheel = |[x, y]: PagePoint| {
            let wheel = json!({ "type": "mouseWheel", "x": x, "y": y, "deltaX": delta[0], "deltaY": delta[1] });
            vec![mouse_move([x, y]), wheel]
        };
        match element {
            Some(_) => drop(self.point_at(&spot, MOUSE, wheel).await?),
            None => self.input(MOUSE, wheel(before.viewport.map(|side| side / 2.0))).await?,
        }
        // The page gets a scroll event one frame after the scroll is drawn.
        ignore_blocked(self.evaluate_in_top("nextFrame().then(nextFrame)").await)?;
        if let Ok(ScrollPosition { offset, range, .. }) = position().await {
            self.chromium.add_notice(format!("It is scrolled to {:.0} of {:.0} pixels.", offset[axis], range[axis]));
        }
        Ok(())
    }

    /// Returns where the innermost of `frames` starts in the top document.
    pub(super) async fn frame_origin(&self, frames: &[(Document, u64)]) -> Result<PagePoint> {
        let mut origin = [0.0; 2];
        for (outer, frame) in frames {
            let [left, top]: PagePoint = serde_json::from_value(self.run(outer, "frameOrigin", json!([frame])).await?)?;
            origin = [origin[0] + left, origin[1] + top];
        }
        Ok(origin)
    }
}
