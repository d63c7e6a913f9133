//! What a person with the owner's token does: taking control, the mouse and keyboard, and handing back.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::handover;
use crate::{
    Computer,
    browser::Browser,
    desktop::{XDisplay, input::HeldInput},
    lease::PersonAnswer,
    terminal,
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long before control lapses the person is told.
const WARNING_TIME: Duration = Duration::from_secs(4);

/// A message by which a person controls the desktop. In each variant, `keys` are the modifiers that are down.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ControlMessage {
    Take,
    /// Gives control back. With an outcome, the message also answers the request that has the id `request`.
    GiveBack {
        outcome: Option<PersonAnswer>,
        request: Option<String>,
    },
    /// `buttons` has a bit each for left, right and middle.
    Pointer {
        x: i32,
        y: i32,
        buttons: u8,
        keys: Vec<String>,
    },
    Wheel {
        across: i8,
        down: i8,
    },
    Key {
        key: String,
        keys: Vec<String>,
    },
    Text {
        text: String,
    },
    Paste {
        text: String,
    },
    /// The person is using the viewer's own page, and so is not idle.
    Busy,
    Open {
        app: DesktopApp,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DesktopApp {
    Terminal,
    Browser,
}

struct Controller {
    computer: Arc<Computer>,
    id: u64,
    held: HeldInput,
}

/// Applies a person's messages until the connection has gone. It blocks on X, so it needs a thread of its own.
pub async fn drive(
    computer: Arc<Computer>,
    id: u64,
    mut control_messages: mpsc::Receiver<ControlMessage>,
    notices: mpsc::Sender<Value>,
) {
    let mut people = computer.lease.people.subscribe();
    let mut last_message = Instant::now();
    let mut is_warned = false;
    let mut driver = Controller { computer, id, held: HeldInput::default() };
    loop {
        // An agent that waits for an answer has no use for the desktop.
        let may_lapse = driver.has_control() && people.borrow().open_request().is_none();
        let rest = if is_warned { IDLE_TIMEOUT } else { IDLE_TIMEOUT - WARNING_TIME };
        tokio::select! {
            message = control_messages.recv() => {
                let Some(message) = message else { return driver.give_back().await };
                if let Err(error) = driver.act(message).await {
                    let _ = notices.try_send(json!({ "type": "notice", "text": format!("{error:#}") }));
                }
                last_message = Instant::now();
                is_warned = false;
            }
            () = sleep_until(last_message + rest), if may_lapse => if std::mem::replace(&mut is_warned, true) {
                let _ = notices.try_send(json!({ "type": "lapsed" }));
                driver.give_back().await;
            } else {
                last_message = Instant::now() - rest;
                let _ = notices.try_send(json!({ "type": "lapsing", "seconds": WARNING_TIME.as_secs() }));
            },
            // Another person may have taken over.
            _ = people.changed() => if !driver.has_control() { driver.release_input() },
        }
    }
}

impl Controller {
    fn has_control(&self) -> bool {
        self.computer.lease.people.borrow().driver == Some(self.id)
    }

    fn release_input(&mut self) {
        let _ = self.computer.desktop.connect().and_then(|display| display.hold(&mut self.held, &[], 0));
        self.held = HeldInput::default();
    }

    async fn give_back(&mut self) {
        self.release_input();
        handover::give_back(&self.computer, self.id).await;
    }

    async fn act(&mut self, message: ControlMessage) -> Result<()> {
        match message {
            ControlMessage::Take => handover::take(&self.computer, self.id).await?,
            ControlMessage::GiveBack { outcome, request } => {
                self.give_back().await;
                if let Some(outcome) = outcome {
                    self.computer.lease.answer(&request.unwrap_or_default(), outcome)?;
                }
            }
            ControlMessage::Busy => {}
            message => {
                ensure!(self.has_control(), "Take control first. From the keyboard, that is F8 and then Enter.");
                self.input(&*self.computer.desktop.display().await?, message).await?;
            }
        }
        Ok(())
    }

    async fn input(&mut self, display: &XDisplay, message: ControlMessage) -> Result<()> {
        let buttons = self.held.buttons;
        match message {
            ControlMessage::Take | ControlMessage::GiveBack { .. } | ControlMessage::Busy => {}
            ControlMessage::Pointer { x: left, y: top, buttons: pressed, keys } => {
                display.move_to((left.clamp(0, display.screen[2] - 1), top.clamp(0, display.screen[3] - 1)))?;
                display.hold(&mut self.held, &keys, pressed)?;
                // Keys go straight to the app, so they could overtake a click that the window manager still holds.
                if pressed == 0 && buttons != 0 {
                    display.sync_with_window_manager().await?;
                }
            }
            ControlMessage::Wheel { across, down } => {
                display.click(if down < 0 { 4 } else { 5 }, down.unsigned_abs().into())?;
                display.click(if across < 0 { 6 } else { 7 }, across.unsigned_abs().into())?;
            }
            ControlMessage::Key { key, keys } => {
                display.hold(&mut self.held, &keys, buttons)?;
                if !key.is_empty() {
                    display.press(&key).await?;
                }
            }
            // The person's own layout has already made these characters, so no modifier may change them again.
            ControlMessage::Text { text } => {
                display.hold(&mut self.held, &[], buttons)?;
                display.type_text(&text, async || Ok(())).await?;
            }
            ControlMessage::Paste { text } => {
                display.hold(&mut self.held, &[], buttons)?;
                display.write_clipboard(&text)?;
                let is_terminal =
                    display.windows()?.iter().any(|window| window.focused && window.class.ends_with("XTerm"));
                display.press(if is_terminal { "shift+insert" } else { "ctrl+v" }).await?;
            }
            ControlMessage::Open { app: DesktopApp::Terminal } => terminal::open(&self.computer, None).await?,
            ControlMessage::Open { app: DesktopApp::Browser } => {
                Browser::start(&self.computer).await?;
                display
                    .windows()?
                    .iter()
                    .find(|window| window.is_browser())
                    .map_or(Ok(()), |window| display.focus(window))?;
            }
        }
        Ok(())
    }
}
