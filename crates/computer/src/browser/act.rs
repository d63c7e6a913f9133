//! Types, and fills in fields, with the browser's own input, so that the page gets trusted events.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    BrowserPage,
    page::PageBlocked,
    pointer::{ELEMENT_READY_TIMEOUT, MouseButton, Spot, Words},
    read::Element,
};
use crate::{desktop::keys, secrets::LoginField};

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

/// Turns a [`PageBlocked`] error into `None`, because input that opens a dialog or starts a navigation has not failed.
pub(super) fn ignore_blocked<T>(outcome: Result<T>) -> Result<Option<T>> {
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

    pub(super) async fn input(&self, method: &str, events: Vec<Value>) -> Result<()> {
        let _sending = self.gate.enter()?;
        self.send_input(method, events).await
    }

    /// Sends all the input events before waiting for any, since the browser would hold a lone move until its next
    /// frame. The caller has entered the gate.
    pub(super) async fn send_input(&self, method: &str, events: Vec<Value>) -> Result<()> {
        let session = self.check_not_blocked().and(self.session())?;
        let replies: Vec<_> = events.into_iter().map(|event| self.chromium.cdp.call(&session, method, event)).collect();
        let all = async { futures::future::try_join_all(replies).await.map(|_| Value::Null) };
        let sent = self.reply(&session, all, Duration::from_secs(10)).await;
        // The input may have closed its own tab.
        ignore_blocked(sent.or_else(|error| self.session().and(Err(error)))).map(drop)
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
            self.run_as_input(document, "void focusOn", json!([number])).await?;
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
        match self.run_as_input(document, "readyToFill", json!([number, text])).await?.as_str() {
            Some("set") => return Ok(()),
            Some("hidden") => self.press(None, "ctrl+a").await?,
            _ => {}
        }
        if text.is_empty() {
            return self.press(None, "delete").await;
        }
        let _sending = self.gate.enter().context("the field was not filled")?;
        let inserted = self.call(&document.session, "Input.insertText", json!({ "text": text }));
        let (inserted, ended) = tokio::join!(biased; inserted, self.end_typing());
        ignore_blocked(inserted).and(ended)
    }

    /// Sends a key release, because many pages look at a field only when a key comes up. The caller has entered the gate.
    async fn end_typing(&self) -> Result<()> {
        ignore_blocked(
            self.send_input("Input.dispatchKeyEvent", vec![json!({ "type": "keyUp", "key": "Unidentified" })]).await,
        )
        .map(drop)
    }

    /// Presses a key for each character, wherever the page moves the focus.
    pub async fn type_keys(&self, mut element: Option<&Element>, text: &str) -> Result<()> {
        ensure!(
            text.chars().count() <= MAX_TYPED_CHARS,
            "`type` takes up to {MAX_TYPED_CHARS} characters; use `fill` for more"
        );
        let keysyms = text.chars().map(keys::of_char).collect::<Result<Vec<_>>>()?;
        for (typed, keysym) in keysyms.iter().enumerate() {
            let so_far = || format!("{typed} of {} characters were typed", keysyms.len());
            self.chord(element.take(), &[*keysym]).await.with_context(so_far)?;
        }
        Ok(())
    }

    /// Selects some words, or all of an element's text. Returns how many characters are selected.
    pub async fn select_text(&self, element: Option<&Element>, words: Option<Words>) -> Result<u64> {
        ensure!(element.is_some() || words.is_some(), "`select_text` needs `text` or `ref`");
        let document = match element {
            Some(element) => element.document.clone(),
            None => self.top_document().await?,
        };
        let arguments = json!([element.map(|element| element.number), words]);
        let count = self.run_as_input(&document, "selectWords", arguments).await?.as_u64().unwrap_or_default();
        ensure!(count > 0, "nothing was selected; the page may not let that text be selected");
        Ok(count)
    }

    pub async fn fill_secret(&self, element: &Element, reference: &str) -> Result<()> {
        let LoginField { value, sites, is_public } = self.chromium.computer.secrets.login_field(reference)?;
        // The value is sent only to a renderer of one of the login's own sites.
        let origin = self.evaluate(&element.document, "origin", true).await?;
        let value = if sites.iter().any(|site| origin == **site) { value } else { String::new() };
        let mark = (!is_public).then(|| format!("[redacted {}]", reference.split('.').next().unwrap_or_default()));
        let _sending = self.gate.enter()?;
        self.run(&element.document, "fillSecret", json!([element.number, sites, value, mark])).await?;
        self.end_typing().await
    }

    pub async fn select(&self, element: &Element, values: &[String]) -> Result<()> {
        let arguments = json!([element.number, values]);
        if let Some(key) = self.run_as_input(&element.document, "readyToSelect", arguments.clone()).await?.as_str() {
            self.press(None, key).await?;
            let is_selected = self.run(&element.document, "isSelected", arguments).await;
            ensure!(is_selected.ok().is_none_or(|selected| selected == true), "the page did not keep that choice");
        }
        Ok(())
    }

    pub async fn check(&self, element: &Element, wanted: bool) -> Result<()> {
        let is_checked = async || self.run(&element.document, "isChecked", json!([element.number])).await;
        if is_checked().await? != wanted {
            self.click(&Spot::of(element), MouseButton::Left).await?;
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
            self.click(&Spot::of(element), MouseButton::Left).await?;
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
        let _sending = self.gate.enter()?;
        ignore_blocked(self.call(&session, "DOM.setFileInputFiles", input).await).map(drop)
    }
}
