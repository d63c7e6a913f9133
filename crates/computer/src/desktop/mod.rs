//! The desktop as an agent meets it: pixels, windows, widgets, the pointer and the keyboard.

mod atspi;
mod clipboard;
mod display;
pub mod input;
pub mod keys;
pub mod screen;
pub mod snapshot;
mod tray;
mod widgets;
pub mod windows;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::watch, time::timeout};

pub use self::display::XDisplay;
use crate::session::{DesktopPart, DesktopSession};

/// A rectangle as `[x, y, width, height]`, in the screen's own pixels. Every tool uses these coordinates.
pub type Rect = [i32; 4];

/// How long nothing may happen for the screen to count as settled: just over a frame.
const QUIET_PERIOD: Duration = Duration::from_millis(25);

pub struct Desktop {
    session: Arc<DesktopSession>,
    display: Mutex<Option<Arc<XDisplay>>>,
    pub widgets: widgets::Widgets,
    /// Whoever moves the pointer, types or arranges windows holds this lock.
    pub input_lock: tokio::sync::Mutex<()>,
    /// When something was last drawn, or an app last reported a change.
    activity: watch::Sender<tokio::time::Instant>,
    /// A hash of the picture that each holder was last given.
    pub last_seen: Mutex<std::collections::HashMap<String, u64>>,
}

impl Desktop {
    pub fn new(session: Arc<DesktopSession>) -> Self {
        let activity = watch::Sender::new(tokio::time::Instant::now());
        let widgets = widgets::Widgets::new(session.clone(), activity.clone());
        Self {
            session,
            display: Mutex::default(),
            widgets,
            input_lock: Default::default(),
            activity,
            last_seen: Mutex::default(),
        }
    }

    /// Returns the connection to the display, and reconnects if the display was restarted.
    pub fn connect(&self) -> Result<Arc<XDisplay>> {
        let mut slot = self.display.lock().expect("no panic under the lock");
        match slot.as_ref().filter(|display| !display.lost.is_cancelled()) {
            Some(display) => Ok(display.clone()),
            None => Ok(slot.insert(XDisplay::connect(&self.session, self.activity.clone())?).clone()),
        }
    }

    pub async fn display(&self) -> Result<Arc<XDisplay>> {
        self.session.wait_for(&[DesktopPart::Display, DesktopPart::WindowManager]).await?;
        self.connect()
    }

    /// Returns the widgets that show now, and the windows that they were matched with.
    pub async fn widgets_and_windows(
        &self,
        display: &XDisplay,
    ) -> Result<(Arc<snapshot::WidgetSnapshot>, Vec<windows::Window>)> {
        let windows = display.windows()?;
        Ok((self.widgets.snapshot(&windows).await, windows))
    }

    /// Subscribes to all activity from now on.
    pub fn watch(&self) -> watch::Receiver<tokio::time::Instant> {
        self.activity.subscribe()
    }

    /// Wakes those who wait for activity, for a change that the screen does not show.
    pub fn note_activity(&self) {
        self.activity.send_replace(tokio::time::Instant::now());
    }

    /// Waits until nothing has happened for a moment, or for `longest`.
    pub async fn settle(&self, longest: Duration) {
        let quiet = async {
            let end = || *self.activity.borrow() + QUIET_PERIOD;
            while end() > tokio::time::Instant::now() {
                tokio::time::sleep_until(end()).await;
            }
        };
        let _ = timeout(longest, quiet).await;
    }

    /// Looks again after each burst of activity, until `look` finds something or `max_wait` runs out.
    pub async fn wait_until<T>(
        &self,
        max_wait: Duration,
        mut look: impl AsyncFnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut changes = self.watch();
        let deadline = tokio::time::Instant::now() + max_wait;
        loop {
            changes.mark_unchanged();
            let found = look().await?;
            if found.is_some() || tokio::time::Instant::now() >= deadline {
                return Ok(found);
            }
            let _ = tokio::time::timeout_at(deadline, changes.changed()).await;
            self.settle(Duration::from_millis(200)).await;
        }
    }
}
