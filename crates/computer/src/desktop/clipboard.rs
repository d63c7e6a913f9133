//! The clipboard, as text.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use x11rb::{
    CURRENT_TIME, NONE,
    connection::Connection,
    protocol::{
        Event,
        xproto::{
            AtomEnum, ConnectionExt, EventMask, PropMode, Property, SELECTION_NOTIFY_EVENT, SelectionNotifyEvent,
            SelectionRequestEvent,
        },
    },
    wrapper::ConnectionExt as _,
};

use super::XDisplay;

const MAX_BYTES: usize = 1 << 20;

impl XDisplay {
    pub fn write_clipboard(&self, text: &str) -> Result<()> {
        ensure!(text.len() <= MAX_BYTES, "the clipboard holds up to 1 MiB; use a file for more");
        *self.clipboard.lock().expect("no panic under the lock") = text.into();
        self.connection.set_selection_owner(self.own_window, self.atoms.CLIPBOARD, CURRENT_TIME)?;
        self.sync()
    }

    /// Clears the text that was last selected, which a middle click would paste.
    pub fn clear_selection(&self) -> Result<()> {
        self.connection.set_selection_owner(NONE, AtomEnum::PRIMARY.into(), CURRENT_TIME)?;
        self.connection.delete_property(self.root, AtomEnum::CUT_BUFFER0.into())?;
        self.sync()
    }

    pub(super) fn answer_selection_request(&self, request: &SelectionRequestEvent) -> Result<()> {
        let SelectionRequestEvent { time, requestor, selection, target, mut property, .. } = *request;
        let utf8 = self.atoms.UTF8_STRING;
        if target == self.atoms.TARGETS {
            self.connection.change_property32(
                PropMode::REPLACE,
                requestor,
                property,
                AtomEnum::ATOM,
                &[target, utf8],
            )?;
        } else if target == utf8 {
            let text = self.clipboard.lock().expect("no panic under the lock");
            self.connection.change_property8(PropMode::REPLACE, requestor, property, utf8, text.as_bytes())?;
        } else {
            property = NONE;
        }
        let done = SelectionNotifyEvent {
            response_type: SELECTION_NOTIFY_EVENT,
            sequence: 0,
            time,
            requestor,
            selection,
            target,
            property,
        };
        self.connection.send_event(false, requestor, EventMask::NO_EVENT, done)?;
        Ok(self.connection.flush()?)
    }

    /// Returns when an app puts something on the clipboard, or the display goes.
    pub async fn wait_for_copy(&self) {
        let mut events = self.events.subscribe();
        let copied = async {
            while !matches!(events.recv().await, Ok(Event::XfixesSelectionNotify(notice))
                if ![self.own_window, NONE].contains(&notice.owner))
            {}
        };
        self.lost.run_until_cancelled(copied).await;
    }

    pub async fn read_clipboard(&self) -> Result<String> {
        // Two reads at once would take each other's answer.
        let _guard = self.clipboard_read_lock.lock().await;
        let mut events = self.events.subscribe();
        let selection = self.atoms.CLIPBOARD;
        self.connection.convert_selection(
            self.own_window,
            selection,
            self.atoms.UTF8_STRING,
            selection,
            CURRENT_TIME,
        )?;
        self.connection.flush()?;
        let read = async {
            // A long text comes in pieces: taking a piece asks for the next, and an empty piece ends the text.
            let mut bytes = Vec::new();
            let mut in_pieces = false;
            loop {
                match events.recv().await? {
                    Event::SelectionNotify(done) if done.property == NONE => return Ok(bytes),
                    Event::SelectionNotify(_) => {}
                    Event::PropertyNotify(change)
                        if in_pieces && change.window == self.own_window && change.state == Property::NEW_VALUE => {}
                    _ => continue,
                }
                let piece = self
                    .connection
                    .get_property(true, self.own_window, selection, AtomEnum::ANY, 0, MAX_BYTES as u32)?
                    .reply()?;
                if piece.type_ == self.atoms.INCR {
                    in_pieces = true;
                    continue;
                }
                bytes.extend_from_slice(&piece.value);
                ensure!(
                    bytes.len() <= MAX_BYTES,
                    "the clipboard holds more than 1 MiB; have the app save it to a file"
                );
                if !in_pieces || piece.value.is_empty() {
                    return Ok(bytes);
                }
            }
        };
        let bytes = tokio::time::timeout(Duration::from_secs(3), read)
            .await
            .context("the app that has the clipboard is not answering")??;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}
