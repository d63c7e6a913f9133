//! Drags with the mouse, or with a finger in a tab that plays a phone.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    BrowserPage,
    pointer::{MOUSE, PagePoint, Spot, TOUCH, finger, mouse_button, mouse_move, point_of},
    read::Element,
};

/// Pages take a press for a drag only once it has moved some pixels, and begin to follow it at the move after that.
const DRAG_THRESHOLD: f64 = 12.0;
const MAX_SLIDES: usize = 3;
const DRAG_STEPS: u32 = 8;
/// A list that can be sorted makes room only once the pointer is past the middle of an item.
const PAST_THE_MIDDLE: f64 = 3.0;
/// A finger that moves at once scrolls the page, so it rests for this long to pick something up.
const FINGER_HOLD: Duration = Duration::from_millis(300);

pub enum DragEnd {
    /// The drag passes these points of the element that it began in, and ends at the spot.
    At(Vec<PagePoint>, Box<Spot>),
    By(PagePoint),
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
        let before = self.page_position(from).await;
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
            // A page hears that the pointer is over a place to drop only from the second move there, and a list hears
            // nothing while its items slide.
            for _ in 0..MAX_SLIDES {
                drag.move_to(drag.at, 1).await?;
                if !self.finish_animations(from).await {
                    break;
                }
            }
            let _sending = self.gate.enter()?;
            drag.release().await
        };
        let moved = moving.await;
        if moved.is_err() {
            drag.abandon(start).await;
        }
        moved.context("the drag was given up, and what it held was put back")?;
        self.finish_animations(from).await;
        // A reading does not say where things are, so it would not show that something has moved.
        if let Some((before, after)) =
            before.zip(self.page_position(from).await).filter(|(before, after)| before != after)
        {
            let [across, down] = [0, 1].map(|axis| after[axis] - before[axis]);
            self.chromium.add_notice(format!("{} has moved by {across:.0},{down:.0}.", from.name()));
        }
        Ok(())
    }

    /// Returns whether anything was sliding in the spot's document.
    async fn finish_animations(&self, spot: &Spot) -> bool {
        let finished = async { self.run(&self.document_of(spot).await?, "finishAnimations", json!([])).await };
        finished.await.is_ok_and(|were_running| were_running == true)
    }

    async fn page_position(&self, spot: &Spot) -> Option<PagePoint> {
        let Element { document, number, .. } = spot.element.as_ref().filter(|_| spot.words.is_none())?;
        serde_json::from_value(self.run(document, "pagePosition", json!([number])).await.ok()?).ok()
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
