//! Acts on elements, with the browser's own input, so that the page gets trusted events.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{BrowserPage, page::PageBlocked, read::Element};
use crate::{desktop::keys, secrets::LoginField};

/// How long an element gets to show, be uncovered, be enabled and come to rest.
const ELEMENT_READY_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_TYPED_CHARS: usize = 1000;
const UPLOADS_KEPT: usize = 16;

/// The keys that are not characters, by keysym: the name that a page sees, and the old code that Chromium acts on.
const KEYS: [(u32, &str, u32); 15] = [
    (0xff0d, "Enter", 13),
    (0xff8d, "Enter", 13),
    (0xff09, "Tab", 9),
    (0xff1b, "Escape", 27),
    (0xff08, "Backspace", 8),
    (0xffff, "Delete", 46),
    (0xff63, "Insert", 45),
    (0xff50, "Home", 36),
    (0xff57, "End", 35),
    (0xff51, "ArrowLeft", 37),
    (0xff52, "ArrowUp", 38),
    (0xff53, "ArrowRight", 39),
    (0xff54, "ArrowDown", 40),
    (0xff55, "PageUp", 33),
    (0xff56, "PageDown", 34),
];
const MODIFIERS: [(u32, u32); 4] = [(0xffe9, 1), (0xffe3, 2), (0xffeb, 4), (keys::SHIFT, 8)];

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

/// Turns a [`PageBlocked`] error into `None`, because input that opens a dialog or starts a navigation has not failed.
fn ignore_blocked<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.is::<PageBlocked>() { Ok(None) } else { Err(error) })
}

impl BrowserPage {
    /// Brings an element's tab to the front, and returns that tab.
    pub fn bring_to_front(&self, element: &Element) -> Self {
        if element.document.tab != self.tab {
            self.chromium.select_tab(&element.document.tab);
        }
        self.on_tab(&element.document.tab)
    }

    /// Sends all the input events before waiting for any, since the browser would hold a lone move until its next
    /// frame.
    async fn input(&self, method: &str, events: Vec<Value>) -> Result<()> {
        let session = self.check_not_blocked().and(self.session())?;
        let replies: Vec<_> = events.into_iter().map(|event| self.chromium.cdp.call(&session, method, event)).collect();
        let all = async { futures::future::try_join_all(replies).await.map(|_| Value::Null) };
        let sent = self.reply(&session, all, Duration::from_secs(10)).await;
        // The input may have closed its own tab.
        ignore_blocked(sent.or_else(|error| self.session().and(Err(error)))).map(drop)
    }

    /// Sends the mouse events that `events` makes for a point of the element. Retries until they reach that element and
    /// no other.
    async fn point_at(&self, element: &Element, events: impl Fn(&Value) -> Vec<Value>) -> Result<()> {
        let started = Instant::now();
        let Element { document, number, frames } = element;
        for attempt in 0.. {
            let is_last = started.elapsed() > ELEMENT_READY_TIMEOUT;
            let mut aim = self.run(document, "aim", json!([number, attempt, is_last])).await?;
            for (outer, frame) in frames {
                if aim["notYet"].is_null() {
                    aim = self.run(outer, "aimThrough", json!([frame, aim])).await?;
                }
            }
            if aim["notYet"].is_null() {
                self.input("Input.dispatchMouseEvent", events(&aim)).await?;
            }
            let mut has_missed = false;
            for document in [document].into_iter().chain(frames.iter().map(|(outer, _)| outer)) {
                has_missed |= self.run(document, "takeClickMissed", json!([])).await.is_ok_and(|missed| missed == true);
            }
            match aim["notYet"].as_str().or(has_missed.then_some("keeps moving away from the pointer")) {
                Some(why) if is_last => bail!("e{number} {why}, so nothing was done"),
                Some(_) => {}
                None => break,
            }
        }
        Ok(())
    }

    pub async fn click(&self, element: &Element, button: MouseButton) -> Result<()> {
        let (name, clicks) = match button {
            MouseButton::Left => ("left", 1),
            MouseButton::Double => ("left", 2),
            MouseButton::Right => ("right", 1),
            MouseButton::Middle => ("middle", 1),
        };
        self.point_at(element, |at| {
            let event =
                |kind, count| json!({ "type": kind, "x": at["x"], "y": at["y"], "button": name, "clickCount": count });
            let presses = (1..=clicks).flat_map(|count| [event("mousePressed", count), event("mouseReleased", count)]);
            [moved(at)].into_iter().chain(presses).collect()
        })
        .await
    }

    pub async fn hover(&self, element: &Element) -> Result<()> {
        self.point_at(element, |at| vec![moved(at)]).await
    }

    /// Turns the wheel over an element or the middle of the page, by most of a screen.
    pub async fn scroll(&self, element: Option<&Element>, direction: &str) -> Result<()> {
        let size = self.evaluate_in_top("[innerWidth, innerHeight]").await?;
        let [width, height] = [0, 1].map(|side| size[side].as_f64().unwrap_or_default());
        let (across, down) = match direction.to_lowercase().as_str() {
            "down" => (0.0, height),
            "up" => (0.0, -height),
            "right" => (width, 0.0),
            "left" => (-width, 0.0),
            _ => bail!("`direction` is up, down, left or right"),
        };
        let wheel = |at: &Value| {
            vec![
                moved(at),
                json!({
                    "type": "mouseWheel",
                    "x": at["x"],
                    "y": at["y"],
                    "deltaX": across * 0.8,
                    "deltaY": down * 0.8,
                }),
            ]
        };
        match element {
            Some(element) => self.point_at(element, wheel).await?,
            None => {
                self.input("Input.dispatchMouseEvent", wheel(&json!({ "x": width / 2.0, "y": height / 2.0 }))).await?
            }
        }
        // The page gets a scroll event one frame after the scroll is drawn.
        ignore_blocked(self.evaluate_in_top("nextFrame().then(nextFrame)").await).map(drop)
    }

    pub async fn press(&self, element: Option<&Element>, combo: &str) -> Result<()> {
        self.chord(element, &keys::of_combo(combo)?).await
    }

    async fn chord(&self, element: Option<&Element>, keysyms: &[u32]) -> Result<()> {
        let modifiers =
            MODIFIERS.iter().filter(|(keysym, _)| keysyms.contains(keysym)).fold(0, |all, (_, bit)| all | bit);
        let keysym = keysyms.last().copied().unwrap_or_default();
        let character = char::from_u32(keysym & 0xff_ffff).filter(|_| !(0xff00..=0xffff).contains(&keysym));
        let (key, code, virtual_key_code) = match (KEYS.iter().find(|key| key.0 == keysym), character) {
            (Some((_, name, virtual_key_code)), _) => (name.to_string(), name.to_string(), *virtual_key_code),
            (_, Some(' ')) => (" ".into(), "Space".into(), 32),
            (_, Some(c @ '0'..='9')) => (c.into(), format!("Digit{c}"), c.into()),
            (_, Some(c)) if c.is_ascii_alphabetic() => {
                (c.into(), format!("Key{}", c.to_ascii_uppercase()), c.to_ascii_uppercase().into())
            }
            (_, Some(c)) => (c.into(), String::new(), 0),
            (None, None) => bail!("that key is not one for a page; use the `input` tool"),
        };
        if let Some(Element { document, number, .. }) = element {
            self.evaluate(document, &format!("void focusOn({number})"), true).await?;
        }
        let text = character
            .or((virtual_key_code == 13).then_some('\r'))
            .filter(|_| modifiers & 7 == 0)
            .map(String::from)
            .unwrap_or_default();
        let event = |kind, text| {
            json!({
                "type": kind,
                "key": key,
                "code": code,
                "windowsVirtualKeyCode": virtual_key_code,
                "modifiers": modifiers,
                "text": text,
            })
        };
        let down = event(if text.is_empty() { "rawKeyDown" } else { "keyDown" }, text.as_str());
        self.input("Input.dispatchKeyEvent", vec![down, event("keyUp", "")]).await
    }

    pub async fn fill(&self, element: &Element, text: &str) -> Result<()> {
        let Element { document, number, .. } = element;
        match self.run(document, "readyToFill", json!([number, text])).await?.as_str() {
            Some("set") => return Ok(()),
            Some("hidden") => self.press(None, "ctrl+a").await?,
            _ => {}
        }
        if text.is_empty() {
            return self.press(None, "delete").await;
        }
        ignore_blocked(self.call(&document.session, "Input.insertText", json!({ "text": text })).await)?;
        self.end_typing().await
    }

    /// Sends a key release, because many pages look at a field only when a key comes up.
    async fn end_typing(&self) -> Result<()> {
        ignore_blocked(
            self.input("Input.dispatchKeyEvent", vec![json!({ "type": "keyUp", "key": "Unidentified" })]).await,
        )
        .map(drop)
    }

    /// Presses a key for each character, wherever the page moves the focus.
    pub async fn type_keys(&self, mut element: Option<&Element>, text: &str) -> Result<()> {
        ensure!(
            text.chars().count() <= MAX_TYPED_CHARS,
            "`type` takes up to {MAX_TYPED_CHARS} characters; use `fill` for more"
        );
        for keysym in text.chars().map(keys::of_char).collect::<Result<Vec<_>>>()? {
            self.chord(element.take(), &[keysym]).await?;
        }
        Ok(())
    }

    pub async fn fill_secret(&self, element: &Element, reference: &str) -> Result<()> {
        let LoginField { value, sites, is_public } = self.chromium.computer.secrets.login_field(reference)?;
        // The value is sent only to a renderer of one of the login's own sites.
        let origin = self.evaluate(&element.document, "origin", true).await?;
        let value = if sites.iter().any(|site| origin == **site) { value } else { String::new() };
        let mark = (!is_public).then(|| format!("[redacted {}]", reference.split('.').next().unwrap_or_default()));
        self.run(&element.document, "fillSecret", json!([element.number, sites, value, mark])).await?;
        self.end_typing().await
    }

    pub async fn select(&self, element: &Element, values: &[String]) -> Result<()> {
        let arguments = json!([element.number, values]);
        if let Some(key) = self.run(&element.document, "readyToSelect", arguments.clone()).await?.as_str() {
            self.press(None, key).await?;
            let is_selected = self.run(&element.document, "isSelected", arguments).await;
            ensure!(is_selected.ok().is_none_or(|selected| selected == true), "the page did not keep that choice");
        }
        Ok(())
    }

    pub async fn check(&self, element: &Element, wanted: bool) -> Result<()> {
        let is_checked = async || self.run(&element.document, "isChecked", json!([element.number])).await;
        if is_checked().await? != wanted {
            self.click(element, MouseButton::Left).await?;
            // A page may show the tick only once its server has agreed, or take the box away.
            if is_checked().await.is_ok_and(|now| now != wanted) {
                self.settle(Some((&element.document, true))).await;
                ensure!(
                    is_checked().await.ok().is_none_or(|now| now == wanted),
                    "e{} was clicked, and did not change",
                    element.number
                );
            }
        }
        Ok(())
    }

    /// Gives files to a file input, or to the file chooser that a click on the element opens.
    pub async fn upload(&self, element: &Element, paths: &[impl AsRef<Path>]) -> Result<()> {
        // The browser reads a file long after this, so it gets a copy that no job can swap for a link.
        let home = &self.chromium.computer.home;
        let uploads = self.chromium.computer.vault.private.join("uploads");
        let folder = uploads.join(jiff::Timestamp::now().as_nanosecond().to_string());
        let mut files = Vec::new();
        fs::create_dir_all(&folder)?;
        let mut older: Vec<_> = fs::read_dir(&uploads)?.flatten().map(|entry| entry.path()).collect();
        older.sort();
        for old_folder in older.iter().rev().skip(UPLOADS_KEPT) {
            let _ = fs::remove_dir_all(old_folder);
        }
        for path in paths.iter().map(AsRef::as_ref) {
            let mut file = home.open_file(&home.relative_path(path)?)?;
            let copy = folder.join(path.file_name().context("it names no file")?);
            std::io::copy(&mut file, &mut fs::File::create(&copy)?)?;
            files.push(copy);
        }

        let Element { document, number, .. } = element;
        let (session, mut input) = if self.run(document, "isFileInput", json!([number])).await? == true {
            (
                document.session.clone(),
                json!({ "objectId": self.evaluate(document, &format!("elementOf({number})"), false).await? }),
            )
        } else {
            self.change_tab(|tab| tab.file_chooser = None);
            self.click(element, MouseButton::Left).await?;
            self.chromium
                .wait_until(ELEMENT_READY_TIMEOUT, |state| {
                    state.tab(&self.tab).is_none_or(|tab| tab.file_chooser.is_some())
                })
                .await;
            let mut file_chooser = None;
            self.change_tab(|tab| file_chooser = tab.file_chooser.take());
            let (session, node) =
                file_chooser.with_context(|| format!("e{number} was clicked, and asked for no file"))?;
            (session, json!({ "backendNodeId": node }))
        };
        input["files"] = json!(files);
        ignore_blocked(self.call(&session, "DOM.setFileInputFiles", input).await).map(drop)
    }
}

fn moved(at: &Value) -> Value {
    json!({ "type": "mouseMoved", "x": at["x"], "y": at["y"] })
}
