//! The last calls, each with the screen as it was afterwards. They are only in memory.
//!
//! A picture is a list of bands, and shares its unchanged bands with the picture before it.

use std::{
    collections::VecDeque,
    io::Write,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use flate2::{Compression, write::DeflateEncoder};
use rmcp::model::{CallToolResult, JsonObject};
use serde::Serialize;
use tieline_core::text;
use tokio::sync::watch;

use super::{
    caption,
    codec::{self, BAND_ROWS},
    frames::{Damage, REPLAY},
    outcome,
};
use crate::{
    Computer,
    desktop::{XDisplay, screen::Picture},
    jobs::{Job, JobState},
    secrets::redact::Redactor,
};

const MAX_ENTRIES: usize = 500;
const PICTURE_BYTES: usize = 24 << 20;
/// How long after a call its picture is taken at the latest. A page is drawn a little after it can be read.
const DRAWING_TIME: Duration = Duration::from_millis(300);
const ENCODING_NICENESS: i32 = 10;
/// An empty block that ends a deflate stream.
const LAST_BLOCK: [u8; 2] = [3, 0];

/// A band's hash, and its steps as deflate blocks that can be joined to others.
type Band = Arc<(u64, Vec<u8>)>;

#[derive(Default)]
pub struct Activity(pub watch::Sender<ActivityLog>);

#[derive(Default)]
pub struct ActivityLog {
    pub entries: VecDeque<ActivityEntry>,
    /// The version goes up with each change, and is stamped on the entry that changed.
    pub version: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct ActivityEntry {
    id: u64,
    /// When the call began, in milliseconds since 1970.
    at: i64,
    holder: String,
    what: String,
    /// How long the call took, or `None` while it runs.
    ms: Option<u64>,
    error: Option<String>,
    /// The state of the job that the call started or waited for.
    job_state: Option<JobState>,
    #[serde(skip)]
    pub version: u64,
    #[serde(skip)]
    picture: Option<Vec<Band>>,
}

fn redact_and_shorten(redactor: &Redactor, mut caption: String) -> String {
    redactor.text(&mut caption);
    text::plain(&text::shorten(&caption, 400)).into()
}

/// A call that is in the list, and has not ended.
pub struct ListedCall {
    computer: Arc<Computer>,
    id: u64,
    started: Instant,
    job_pointer: Option<&'static str>,
}

impl ListedCall {
    pub fn begin(computer: &Arc<Computer>, holder: &str, tool: &str, arguments: &JsonObject) -> Self {
        let what = redact_and_shorten(&computer.secrets.redactor(), caption::of(computer, tool, arguments));
        let mut id = 0;
        let at = jiff::Timestamp::now().as_millisecond();
        computer.activity.0.send_modify(|log| {
            log.version += 1;
            id = log.version;
            log.entries.drain(..log.entries.len().saturating_sub(MAX_ENTRIES - 1));
            log.entries.push_back(ActivityEntry {
                id,
                at,
                holder: holder.into(),
                what,
                version: id,
                ..Default::default()
            });
        });
        Self {
            computer: computer.clone(),
            id,
            started: Instant::now(),
            job_pointer: outcome::job_pointer(tool, arguments),
        }
    }

    /// Records the call's result. A call that left a job running gets its outcome when that job ends.
    pub fn end(self, result: &CallToolResult) {
        let job_id =
            self.job_pointer.and_then(|pointer| result.structured_content.as_ref()?.pointer(pointer)?.as_str());
        let job = job_id.and_then(|id| self.computer.jobs.get(id).ok());
        self.record(job.as_deref(), outcome::failure_of_call(result));
        if let Some(job) = job {
            tokio::spawn(async move {
                while job.wait(Duration::from_secs(3600), |_| false).await.state == JobState::Running {}
                self.record(Some(&job), None);
            });
        }
    }

    fn record(&self, job: Option<&Job>, failure: Option<String>) {
        let job_state = job.map(|job| job.record().state);
        let failure = failure.or_else(|| outcome::failure_of_job(job?));
        self.computer.activity.0.send_modify(|log| {
            log.version += 1;
            if let Some(entry) = log.entries.iter_mut().rfind(|entry| entry.id == self.id) {
                entry.error = failure.map(|failure| redact_and_shorten(&self.computer.secrets.redactor(), failure));
                entry.job_state = job_state;
                entry.ms.get_or_insert(self.started.elapsed().as_millis() as u64);
                entry.version = log.version;
            }
        });
    }
}

impl Activity {
    /// Returns the message that shows a call's picture, if it is still kept. A picture that is about to be taken is
    /// waited for.
    pub async fn replay(&self, id: u64) -> Option<Vec<u8>> {
        let mut log = self.0.subscribe();
        let is_settled = |log: &ActivityLog| !log.entries.iter().any(|entry| entry.id == id && entry.awaits_picture());
        let log = tokio::time::timeout(DRAWING_TIME * 10, log.wait_for(is_settled)).await.ok()?.ok()?;
        let bands =
            log.entries.iter().find(|entry| entry.id == id)?.picture.as_ref().filter(|bands| !bands.is_empty())?;
        Some([REPLAY].iter().chain(bands.iter().flat_map(|band| &band.1)).chain(&LAST_BLOCK).copied().collect())
    }
}

impl ActivityEntry {
    fn awaits_picture(&self) -> bool {
        self.ms.is_some() && self.picture.is_none()
    }
}

impl ActivityLog {
    /// Drops the oldest pictures that do not fit.
    fn trim(&mut self) {
        let mut bytes = 0;
        let mut newer = Vec::new();
        for picture in self.entries.iter_mut().rev().filter_map(|entry| entry.picture.as_mut()) {
            let is_shared = |(index, band): &(usize, &Band)| {
                newer.get(*index).is_some_and(|newer_band| Arc::ptr_eq(newer_band, band))
            };
            bytes +=
                picture.iter().enumerate().filter(|band| !is_shared(band)).map(|(_, band)| band.1.len()).sum::<usize>();
            if bytes > PICTURE_BYTES {
                picture.clear();
            }
            newer.clone_from(picture);
        }
    }
}

/// Copies the bands of the screen that were drawn on, each with its top row.
fn copy_damaged(display: &XDisplay, damage: &mut Damage) -> Result<Vec<(usize, Picture)>> {
    let [.., width, height] = display.screen;
    let rects = damage.take();
    let is_damaged = |top: &i32| rects.iter().any(|[_, y, _, rows]| *y < top + BAND_ROWS as i32 && y + rows > *top);
    let copy = |top: i32| Ok((top as usize, display.picture([0, top, width, (height - top).min(BAND_ROWS as i32)])?));
    (0..height).step_by(BAND_ROWS).filter(is_damaged).map(copy).collect()
}

fn encode_band(top: usize, picture: &Picture, old: &Band) -> Result<Band> {
    let pixels = picture.pixels.as_chunks().0;
    let hash = codec::hash(pixels);
    if !old.1.is_empty() && old.0 == hash {
        return Ok(old.clone());
    }
    let mut steps = Vec::new();
    codec::paint_afresh(top, picture.width as usize, pixels, &mut steps);
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&steps)?;
    Ok(Arc::new((hash, encoder.flush_finish()?)))
}

fn capture_bands(display: &XDisplay, damage: &mut Damage, bands: &mut Vec<Band>) -> Result<()> {
    bands.resize((display.screen[3] as usize).div_ceil(BAND_ROWS), Band::default());
    let copies = copy_damaged(display, damage)?;
    let encode = || {
        // The agent's next call may be under way, and must not wait for this. Linux has a priority for each thread.
        let _ = rustix::process::nice(ENCODING_NICENESS);
        copies.into_iter().try_for_each(|(top, picture)| {
            let band = &mut bands[top / BAND_ROWS];
            encode_band(top, &picture, band).map(|encoded| *band = encoded)
        })
    };
    std::thread::scope(|scope| scope.spawn(encode).join()).ok().context("the picture could not be encoded")?
}

/// Takes a picture after each call: a moment later, or as the next call begins.
pub async fn record(computer: &Computer) {
    let mut log = computer.activity.0.subscribe();
    let mut last = None::<(Arc<XDisplay>, Damage, Vec<Band>)>;
    while log.wait_for(|log| log.entries.iter().any(ActivityEntry::awaits_picture)).await.map(drop).is_ok() {
        let is_next = |log: &ActivityLog| log.entries.back().is_some_and(|entry| entry.ms.is_none());
        let _ = tokio::time::timeout(DRAWING_TIME, async { log.wait_for(is_next).await.map(drop) }).await;
        let waiting: Vec<_> =
            log.borrow().entries.iter().filter(|entry| entry.awaits_picture()).map(|entry| entry.id).collect();
        let mut bands = Vec::new();
        if let Ok(display) = computer.desktop.connect() {
            let afresh = || (display.clone(), Damage::new(display.screen, display.drawn.subscribe()), Vec::new());
            let (display, mut damage, mut picture) =
                last.take().filter(|(old, ..)| Arc::ptr_eq(old, &display)).unwrap_or_else(afresh);
            let taking = tokio::task::spawn_blocking(move || {
                capture_bands(&display, &mut damage, &mut picture).ok().map(|()| (display, damage, picture))
            });
            last = taking.await.ok().flatten();
            bands = last.as_ref().map(|(.., bands)| bands.clone()).unwrap_or_default();
        }
        computer.activity.0.send_modify(|log| {
            for entry in log.entries.iter_mut().filter(|entry| waiting.contains(&entry.id)) {
                entry.picture = Some(bands.clone());
            }
            log.trim();
        });
    }
}
