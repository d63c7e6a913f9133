//! One viewer's stream of the screen.
//!
//! Nothing is queued: while a viewer has two frames to acknowledge, its changes only pile up as damaged bands. So a
//! slow viewer gets fewer frames, delays nobody, and costs one copy of the screen.

use std::{io::Write, time::Instant};

use anyhow::Result;
use flate2::{Compression, write::DeflateEncoder};
use serde_json::json;
use tokio::sync::{Semaphore, broadcast::Receiver};

use super::{
    codec::{BAND_ROWS, ViewerScreen},
    socket::ViewerSink,
};
use crate::{Computer, desktop::Rect};

/// The first byte of a binary message.
const PLAIN: u8 = 0;
const DEFLATED: u8 = 1;
pub const REPLAY: u8 = 2;

/// The box around what was drawn in each band of the screen.
pub struct Damage {
    screen: Rect,
    bands: Vec<Option<[i32; 4]>>,
    drawn: Receiver<Rect>,
}

impl Damage {
    /// Starts with the whole screen damaged.
    pub fn new(screen: Rect, drawn: Receiver<Rect>) -> Self {
        let mut damage = Self { screen, bands: vec![None; (screen[3] as usize).div_ceil(BAND_ROWS)], drawn };
        damage.add(screen);
        damage
    }

    fn add(&mut self, [x, y, width, height]: Rect) {
        for (band, top) in self.bands.iter_mut().zip((0..).step_by(BAND_ROWS)) {
            let bottom = (top + BAND_ROWS as i32).min(self.screen[3]);
            let new = [x.max(0), y.max(top), (x + width).min(self.screen[2]), (y + height).min(bottom)];
            if new[0] < new[2] && new[1] < new[3] {
                *band = Some(around(band.unwrap_or(new), new));
            }
        }
    }

    async fn wait(&mut self) {
        while self.bands.iter().all(Option::is_none) {
            let drawn = self.drawn.recv().await;
            self.add(drawn.unwrap_or(self.screen));
        }
    }

    /// Takes the damaged rectangles. Bands that touch become one rectangle, so that a scroll is seen whole.
    pub fn take(&mut self) -> Vec<Rect> {
        for _ in 0..self.drawn.len().min(4096) {
            let drawn = self.drawn.try_recv();
            self.add(drawn.unwrap_or(self.screen));
        }
        let bands: Vec<_> = self.bands.iter_mut().filter_map(Option::take).collect();
        let joined = bands.chunk_by(|a, b| a[3] == b[1]).filter_map(|run| run.iter().copied().reduce(around));
        joined.map(|[left, top, right, bottom]| [left, top, right - left, bottom - top]).collect()
    }
}

fn around(a: [i32; 4], b: [i32; 4]) -> [i32; 4] {
    [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
}

fn pack(steps: &[u8]) -> Result<Vec<u8>> {
    // Inflating takes the page a turn of its event loop, which a small frame does not repay.
    if steps.len() < 256 {
        return Ok([&[PLAIN], steps].concat());
    }
    let mut encoder =
        DeflateEncoder::new(vec![DEFLATED], Compression::new(if steps.len() < 256 << 10 { 6 } else { 3 }));
    encoder.write_all(steps)?;
    Ok(encoder.finish()?)
}

pub async fn stream(computer: &Computer, viewer_sink: &ViewerSink, credit: &Semaphore) -> Result<()> {
    // The loop runs once for each display, since a display that dies is started again.
    loop {
        let display = computer.desktop.display().await?;
        let mut damage = Damage::new(display.screen, display.drawn.subscribe());
        let mut viewer_screen = ViewerScreen::new(display.screen);
        viewer_sink
            .send_json(json!({ "type": "screen", "width": display.screen[2], "height": display.screen[3] }))
            .await?;
        while display.lost.run_until_cancelled(damage.wait()).await.is_some() {
            let permit = credit.acquire().await?;
            let rects = damage.take();
            let display = display.clone();
            let started = Instant::now();
            let encoding = tokio::task::spawn_blocking(move || {
                let mut steps = Vec::new();
                let read = rects.into_iter().try_for_each(|rect| {
                    display.picture(rect).map(|picture| viewer_screen.update(rect, &picture, &mut steps))
                });
                (viewer_screen, read.and_then(|()| pack(&steps)))
            });
            let frame;
            (viewer_screen, frame) = encoding.await?;
            let cost = started.elapsed();
            let Ok(frame) = frame else { break };
            if frame.len() > 1 {
                permit.forget();
                viewer_sink.send(frame.into()).await?;
            }
            // Watching a video must leave the agent most of the processor. A key's frame costs too little to pause for.
            if cost.as_millis() >= 4 {
                tokio::time::sleep(cost).await;
            }
        }
    }
}
