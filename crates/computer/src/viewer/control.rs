//! What a person with the owner's token does: taking control, the mouse and keyboard, and handing back.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::{
    Computer,
    browser::Browser,
    desktop::{X, hands::Held},
    jobs::Start,
    lease::Outcome,
};

const IDLE: Duration = Duration::from_secs(10);

/// A message by which a person controls the desktop. In each variant, `keys` are the modifiers that are down.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Deed {
    Take,
    /// Gives control back. With an outcome, the message also answers what the agent asked.
    GiveBack {
        outcome: Option<Outcome>,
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
    /// The person is composing text, and so is not idle.
    Busy,
    Open {
        app: App,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum App {
    Terminal,
    Browser,
}

struct Driver {
    computer: Arc<Computer>,
    id: u64,
    held: Held,
}

/// Applies a person's messages until the connection has gone. It blocks on X, so it needs a thread of its own.
pub async fn drive(computer: Arc<Computer>, id: u64, mut deeds: mpsc::Receiver<Deed>, notices: mpsc::Sender<Value>) {
    let mut people = computer.lease.people.subscribe();
    let mut idle_at = Instant::now();
    let mut driver = Driver { computer, id, held: Held::default() };
    loop {
        tokio::select! {
            deed = deeds.recv() => {
                let Some(deed) = deed else { return driver.give_back(None) };
                if let Err(error) = driver.act(deed).await {
                    let _ = notices.try_send(json!({ "type": "notice", "text": format!("{error:#}") }));
                }
                idle_at = Instant::now() + IDLE;
            }
            () = sleep_until(idle_at), if driver.has_control() => driver.give_back(None),
            // Another person may have taken over.
            _ = people.changed() => if !driver.has_control() { driver.let_go() },
        }
    }
}

impl Driver {
    fn has_control(&self) -> bool {
        self.computer.lease.people.borrow().driver == Some(self.id)
    }

    fn let_go(&mut self) {
        let _ = self.computer.desktop.connect().and_then(|display| display.hold(&mut self.held, &[], 0));
        self.held = Held::default();
    }

    fn give_back(&mut self, outcome: Option<Outcome>) {
        self.let_go();
        self.computer.lease.people.send_modify(|people| {
            people.driver.take_if(|driver| *driver == self.id);
            if let Some((_, answer)) = &mut people.ask {
                *answer = answer.or(outcome);
            }
        });
    }

    async fn act(&mut self, deed: Deed) -> Result<()> {
        match deed {
            Deed::Take => self.computer.lease.people.send_modify(|people| people.driver = Some(self.id)),
            Deed::GiveBack { outcome } => self.give_back(outcome),
            deed => {
                ensure!(self.has_control(), "Take control first. From the keyboard, that is F8 and then Enter.");
                self.input(&*self.computer.desktop.x().await?, deed).await?;
            }
        }
        Ok(())
    }

    async fn input(&mut self, display: &X, deed: Deed) -> Result<()> {
        let buttons = self.held.buttons;
        match deed {
            Deed::Take | Deed::GiveBack { .. } | Deed::Busy => {}
            Deed::Pointer { x: left, y: top, buttons, keys } => {
                display.move_to((left.clamp(0, display.screen[2] - 1), top.clamp(0, display.screen[3] - 1)))?;
                display.hold(&mut self.held, &keys, buttons)?;
            }
            Deed::Wheel { across, down } => {
                display.click(if down < 0 { 4 } else { 5 }, down.unsigned_abs().into())?;
                display.click(if across < 0 { 6 } else { 7 }, across.unsigned_abs().into())?;
            }
            Deed::Key { key, keys } => {
                display.hold(&mut self.held, &keys, buttons)?;
                if !key.is_empty() {
                    display.press(&key).await?;
                }
            }
            // The person's own layout has already made these characters, so no modifier may change them again.
            Deed::Text { text } => {
                display.hold(&mut self.held, &[], buttons)?;
                display.type_text(&text).await?;
            }
            Deed::Paste { text } => {
                display.hold(&mut self.held, &[], buttons)?;
                display.write_clipboard(&text)?;
                let is_terminal =
                    display.windows()?.iter().any(|window| window.focused && window.class.ends_with("XTerm"));
                display.press(if is_terminal { "shift+insert" } else { "ctrl+v" }).await?;
            }
            Deed::Open { app: App::Terminal } => {
                let args = [
                    "-fa",
                    "Monospace",
                    "-fs",
                    "12",
                    "-geometry",
                    "110x32",
                    "-xrm",
                    "*selectToClipboard: true",
                    "-e",
                    "bash",
                ];
                let command = "xterm".into();
                let label = Some("Terminal".into());
                self.computer
                    .jobs
                    .start(Start { command, args: args.map(Into::into).into(), label, ..Start::default() }, "person")?;
            }
            Deed::Open { app: App::Browser } => {
                Browser::start(&self.computer).await?;
                display
                    .windows()?
                    .iter()
                    .find(|window| window.class.ends_with("Chromium"))
                    .map_or(Ok(()), |window| display.focus(window))?;
            }
        }
        Ok(())
    }
}
