//! Clicks, hovers, scrolls and drags. In a tab that plays a phone, a finger does the clicking and the dragging.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BrowserPage, act::ignore_blocked, read::Element, state::Document};

/// How long an element gets to show, be uncovered, be enabled and come to rest.
pub const ELEMENT_READY_TIMEOUT: Duration = Duration::from_secs(3);
const MOUSE: &str = "Input.dispatchMouseEvent";
const TOUCH: &str = "Input.dispatchTouchEvent";
/// Pages take a press for a drag only once it has moved some pixels, and begin to follow it at the move after that.
const DRAG_THRESHOLD: f64 = 12.0;
const DRAG_STEPS: u32 = 8;
/// A list that can be sorted makes room only once the pointer is past the middle of an item.
const PAST_THE_MIDDLE: f64 = 3.0;
/// A finger that moves at once scrolls the page, so it rests for this long to pick something up.
const FINGER_HOLD: Duration = Duration::from_millis(300);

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

pub enum DragEnd {
    /// The drag passes these points of the element that it began in, and ends at the spot.
    At(Vec<PagePoint>, Box<Spot>),
    By(PagePoint),
}

impl Spot {
    pub fn of(element: &Element) -> Self {
        Self { element: Some(element.clone()), ..Self::default() }
    }

    pub fn is_given(&self) -> bool {
        self.element.is_some() || self.at.is_some() || self.words.is_some()
    }

    fn for_script(&self) -> Value {
        json!({ "ref": self.element.as_ref().map(|element| element.number), "at": self.at, "words": self.words })
    }

    fn frames(&self) -> &[(Document, u64)] {
        self.element.as_ref().map_or(&[], |element| &element.frames)
    }

    fn name(&self) -> String {
        match (&self.words, &self.element) {
            (Some(words), _) => json!(words.text).to_string(),
            (None, Some(element)) => format!("e{}", element.number),
            (None, None) => "that point".into(),
        }
    }
}

fn point_of(aim: &Value) -> PagePoint {
    ["x", "y"].map(|axis| aim[axis].as_f64().unwrap_or_default())
}

fn mouse_move([x, y]: PagePoint) -> Value {
    json!({ "type": "mouseMoved", "x": x, "y": y })
}

fn mouse_button(kind: &str, [x, y]: PagePoint, button: &str, count: u32) -> Value {
    json!({ "type": kind, "x": x, "y": y, "button": button, "clickCount": count })
}

fn finger(kind: &str, points: &[PagePoint]) -> Value {
    json!({ "type": kind, "touchPoints": points.iter().map(|[x, y]| json!({ "x": x, "y": y })).collect::<Vec<_>>() })
}

/// Returns the point that is `distance` along the line from `from` to `to`.
fn toward(from: PagePoint, to: PagePoint, distance: f64) -> PagePoint {
    let part = distance / length(from, to).max(f64::EPSILON);
    [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * part)
}

fn length(from: PagePoint, to: PagePoint) -> f64 {
    (to[0] - from[0]).hypot(to[1] - from[1])
}

impl BrowserPage {
    fn is_phone(&self) -> bool {
        self.with_tab(|tab| tab.is_phone).unwrap_or(false)
    }

    async fn document_of(&self, spot: &Spot) -> Result<Document> {
        match &spot.element {
            Some(element) => Ok(element.document.clone()),
            None => self.top_document().await,
        }
    }

    /// Sends the events that `events` makes for a point of the spot. Retries until they reach that spot and nothing
    /// else, and returns the point.
    async fn point_at(&self, spot: &Spot, method: &str, events: impl Fn(PagePoint) -> Vec<Value>) -> Result<PagePoint> {
        ensure!(spot.is_given(), "this action needs `ref`, `text` or `at`");
        let started = Instant::now();
        let document = &self.document_of(spot).await?;
        let name = spot.name();
        let mut attempt = 0;
        loop {
            let is_last = started.elapsed() > ELEMENT_READY_TIMEOUT;
            let sending = self.gate.enter().with_context(|| format!("nothing was done to {name}"))?;
            let mut aim = self.run(document, "aim", json!([spot.for_script(), attempt, is_last])).await?;
            for (outer, frame) in spot.frames() {
                if aim["notYet"].is_null() {
                    aim = self.run(outer, "aimThrough", json!([frame, aim])).await?;
                }
            }
            if aim["notYet"].is_null() {
                self.send_input(method, events(point_of(&aim))).await?;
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
        self.point_at(spot, MOUSE, |at| vec![mouse_move(at)]).await.map(drop)
    }

    /// Turns the wheel over an element or the middle of the page, by most of what shows of it.
    pub async fn scroll(&self, element: Option<&Element>, direction: &str) -> Result<()> {
        let size = match element {
            Some(Element { document, number, .. }) => self.run(document, "scrolledSize", json!([number])).await?,
            None => self.evaluate_in_top("[innerWidth, innerHeight]").await?,
        };
        let [width, height] = [0, 1].map(|side| size[side].as_f64().unwrap_or_default());
        let [across, down] = match direction.to_lowercase().as_str() {
            "down" => [0.0, height],
            "up" => [0.0, -height],
            "right" => [width, 0.0],
            "left" => [-width, 0.0],
            _ => bail!("`direction` is up, down, left or right"),
        };
        let wheel = |[x, y]: PagePoint| {
            let wheel = json!({ "type": "mouseWheel", "x": x, "y": y, "deltaX": across * 0.8, "deltaY": down * 0.8 });
            vec![mouse_move([x, y]), wheel]
        };
        match element {
            Some(element) => drop(self.point_at(&Spot::of(element), MOUSE, wheel).await?),
            None => self.input(MOUSE, wheel([width / 2.0, height / 2.0])).await?,
        }
        // The page gets a scroll event one frame after the scroll is drawn.
        ignore_blocked(self.evaluate_in_top("nextFrame().then(nextFrame)").await).map(drop)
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

    async fn locate(&self, spot: &Spot, may_scroll: bool) -> Result<PagePoint> {
        let document = self.document_of(spot).await?;
        let aim = self.run_as_input(&document, "locate", json!([spot.for_script(), may_scroll])).await?;
        ensure!(aim["notYet"].is_null(), "{} is not visible", spot.name());
        let origin = self.frame_origin(spot.frames()).await?;
        Ok([0, 1].map(|axis| origin[axis] + point_of(&aim)[axis]))
    }

    pub async fn drag(&self, from: &Spot, end: &DragEnd) -> Result<()> {
        let passed = |point: &PagePoint| Spot { element: from.element.clone(), at: Some(*point), words: None };
        // Whatever is wrong with the end is found out before anything is picked up.
        let mut spots = Vec::new();
        if let DragEnd::At(through, spot) = end {
            spots.extend(through.iter().map(passed).chain([(**spot).clone()]));
        }
        for spot in &spots {
            self.locate(spot, false).await?;
        }
        // A person who takes control meanwhile waits until the button has been let go.
        let _holding = self.gate.enter()?;
        let is_phone = self.is_phone();
        let start = if is_phone {
            self.point_at(from, TOUCH, |at| vec![finger("touchStart", &[at])]).await?
        } else {
            self.point_at(from, MOUSE, |at| vec![mouse_move(at), mouse_button("mousePressed", at, "left", 1)]).await?
        };
        let mut drag = Drag { page: self, is_phone, at: start };
        let moving = async {
            if is_phone && matches!(end, DragEnd::At(..)) {
                tokio::time::sleep(FINGER_HOLD).await;
            }
            if let DragEnd::By([across, down]) = end {
                drag.move_to([start[0] + across, start[1] + down], DRAG_STEPS).await?;
            }
            for (index, spot) in spots.iter().enumerate() {
                let is_first = index == 0;
                if is_first {
                    let heading = self.locate(spot, false).await?;
                    drag.move_to(toward(start, heading, DRAG_THRESHOLD.min(length(start, heading))), 2).await?;
                }
                let mut point = self.locate(spot, true).await?;
                if spot.at.is_none() {
                    point = toward(drag.at, point, length(drag.at, point) + PAST_THE_MIDDLE);
                }
                drag.move_to(point, if spots.len() == 1 { DRAG_STEPS } else { 1 }).await?;
            }
            // A page hears that the pointer is over a place to drop only from the second move there.
            drag.move_to(drag.at, 1).await?;
            let _sending = self.gate.enter()?;
            drag.release().await
        };
        let moved = moving.await;
        if moved.is_err() {
            drag.abandon(start).await;
        }
        moved.context("the drag was given up, and what it held was put back")
    }
}

/// A button or a finger that is down.
struct Drag<'a> {
    page: &'a BrowserPage,
    is_phone: bool,
    at: PagePoint,
}

impl Drag<'_> {
    fn motion(&self, [x, y]: PagePoint) -> (&'static str, Value) {
        if self.is_phone {
            (TOUCH, finger("touchMove", &[[x, y]]))
        } else {
            (MOUSE, json!({ "type": "mouseMoved", "x": x, "y": y, "button": "left", "buttons": 1 }))
        }
    }

    /// The browser answers each move once it has drawn a frame, so the page sees every one of them.
    async fn move_to(&mut self, to: PagePoint, steps: u32) -> Result<()> {
        let from = self.at;
        for step in 1..=steps {
            let next = toward(from, to, length(from, to) * f64::from(step) / f64::from(steps));
            let (method, event) = self.motion(next);
            self.page.input(method, vec![event]).await?;
            self.at = next;
        }
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        if self.is_phone {
            self.page.send_input(TOUCH, vec![finger("touchEnd", &[])]).await
        } else {
            self.page.send_input(MOUSE, vec![mouse_button("mouseReleased", self.at, "left", 1)]).await
        }
    }

    /// Goes back to the start and lets go there, without a click.
    async fn abandon(&self, start: PagePoint) {
        let (method, back) = self.motion(start);
        let _ = self.page.send_input("Input.cancelDragging", vec![json!({})]).await;
        let end =
            if self.is_phone { finger("touchCancel", &[]) } else { mouse_button("mouseReleased", start, "left", 0) };
        let _ = self.page.send_input(method, vec![back, end]).await;
    }
}
