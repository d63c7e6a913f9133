//! Windows, as the window manager knows them.

use anyhow::{Result, bail};
use serde::Serialize;
use x11rb::{
    properties::WmSizeHints,
    protocol::{
        Event,
        xproto::{AtomEnum, ClientMessageEvent, ConnectionExt, EventMask},
    },
};

use super::{Rect, XDisplay};

/// Tells the window manager that a request comes from the user, so it is not weighed against focus stealing.
const BY_USER: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Window {
    pub id: String,
    pub title: String,
    pub class: String,
    /// The window's bounds, including its frame.
    pub bounds: Rect,
    pub focused: bool,
    pub pid: Option<u32>,
    pub maximized: bool,
    pub minimum_size: [i32; 2],
    #[serde(skip)]
    handle: u32,
    /// The frame's thickness at the left, right, top and bottom.
    #[serde(skip)]
    pub frame: [i32; 4],
}

impl Window {
    pub fn is_browser(&self) -> bool {
        self.class.to_lowercase().contains("chromium")
    }
}

impl XDisplay {
    /// Waits until the screen has windows, or until it has none. Returns false if the display goes first.
    pub async fn wait_until_has_windows(&self, has_windows: bool) -> bool {
        let mut events = self.events.subscribe();
        let list = self.atoms._NET_CLIENT_LIST_STACKING;
        let reached = async {
            while self.read_u32_property(self.root, list).unwrap_or_default().is_empty() == has_windows {
                // A receiver that has fallen behind may have missed the change.
                while events
                    .recv()
                    .await
                    .is_ok_and(|event| !matches!(event, Event::PropertyNotify(change) if change.atom == list))
                {
                }
            }
        };
        self.lost.run_until_cancelled(reached).await.is_some()
    }

    /// Returns the windows, topmost first.
    pub fn windows(&self) -> Result<Vec<Window>> {
        let active = self.read_u32_property(self.root, self.atoms._NET_ACTIVE_WINDOW)?;
        let handles = self.read_u32_property(self.root, self.atoms._NET_CLIENT_LIST_STACKING)?;
        // A window that cannot be described has closed since the list was read.
        Ok(handles
            .into_iter()
            .rev()
            .filter_map(|handle| self.describe(handle, active.first() == Some(&handle)).ok())
            .collect())
    }

    fn read_text_property(&self, handle: u32, property: u32) -> Result<String> {
        let reply = self.connection.get_property(false, handle, property, AtomEnum::ANY, 0, 128)?.reply()?;
        Ok(String::from_utf8_lossy(&reply.value).trim_end_matches('\0').replace('\0', "."))
    }

    pub(super) fn title(&self, handle: u32) -> Result<String> {
        let title = Some(self.read_text_property(handle, self.atoms._NET_WM_NAME)?).filter(|title| !title.is_empty());
        title.map_or_else(|| self.read_text_property(handle, AtomEnum::WM_NAME.into()), Ok)
    }

    fn describe(&self, handle: u32, focused: bool) -> Result<Window> {
        let size = self.connection.get_geometry(handle)?;
        let origin = self.connection.translate_coordinates(handle, self.root, 0, 0)?;
        let size = size.reply()?;
        let origin = origin.reply()?;
        let frame = <[u32; 4]>::try_from(self.read_u32_property(handle, self.atoms._NET_FRAME_EXTENTS)?)
            .unwrap_or_default()
            .map(|side| side as i32);
        let [left, right, top, bottom] = frame;
        let state = self.read_u32_property(handle, self.atoms._NET_WM_STATE)?;
        let hints = WmSizeHints::get_normal_hints(&self.connection, handle)?.reply().ok().flatten();
        let (least_width, least_height) = hints.and_then(|hints| hints.min_size).unwrap_or((1, 1));
        Ok(Window {
            id: format!("0x{handle:08x}"),
            title: self.title(handle)?,
            class: self.read_text_property(handle, AtomEnum::WM_CLASS.into())?,
            bounds: [
                i32::from(origin.dst_x) - left,
                i32::from(origin.dst_y) - top,
                i32::from(size.width) + left + right,
                i32::from(size.height) + top + bottom,
            ],
            focused,
            pid: self.read_u32_property(handle, self.atoms._NET_WM_PID)?.first().copied(),
            maximized: state.contains(&self.atoms._NET_WM_STATE_MAXIMIZED_HORZ)
                && state.contains(&self.atoms._NET_WM_STATE_MAXIMIZED_VERT),
            minimum_size: [least_width.saturating_add(left + right), least_height.saturating_add(top + bottom)],
            handle,
            frame,
        })
    }

    /// Finds the window whose id is `named`, or the only window with `named` in its title.
    pub fn window(&self, named: &str) -> Result<Window> {
        let windows = self.windows()?;
        let wanted = named.trim().to_lowercase();
        let number = wanted.strip_prefix("0x").map_or(wanted.parse(), |digits| u32::from_str_radix(digits, 16)).ok();
        let titled: Vec<_> = windows.iter().filter(|window| window.title.to_lowercase().contains(&wanted)).collect();
        let list =
            windows.iter().map(|window| format!("{} {:?}", window.id, window.title)).collect::<Vec<_>>().join(", ");
        match (windows.iter().find(|window| Some(window.handle) == number), &titled[..]) {
            (Some(window), _) | (None, &[window]) => Ok(window.clone()),
            (None, []) => bail!("there is no window {named:?}; it may have closed. Open now: [{list}]"),
            (None, _) => bail!("more than one window has {named:?} in its title; use an id: {list}"),
        }
    }

    fn send_to_window_manager(&self, window: &Window, kind: u32, data: [u32; 5]) -> Result<()> {
        let mask = EventMask::SUBSTRUCTURE_REDIRECT | EventMask::SUBSTRUCTURE_NOTIFY;
        self.connection.send_event(false, self.root, mask, ClientMessageEvent::new(32, window.handle, kind, data))?;
        self.sync()
    }

    pub fn focus(&self, window: &Window) -> Result<()> {
        self.send_to_window_manager(window, self.atoms._NET_ACTIVE_WINDOW, [BY_USER, 0, 0, 0, 0])
    }

    pub fn close(&self, window: &Window) -> Result<()> {
        self.send_to_window_manager(window, self.atoms._NET_CLOSE_WINDOW, [0, BY_USER, 0, 0, 0])
    }

    pub fn maximize(&self, window: &Window, on: bool) -> Result<()> {
        let across = self.atoms._NET_WM_STATE_MAXIMIZED_HORZ;
        let down = self.atoms._NET_WM_STATE_MAXIMIZED_VERT;
        self.send_to_window_manager(window, self.atoms._NET_WM_STATE, [on.into(), across, down, BY_USER, 0])
    }

    pub fn place(&self, window: &Window, [x, y, width, height]: Rect) -> Result<()> {
        // The flags say north-west gravity, with all four numbers given. The position is the frame's, and the size
        // excludes the frame.
        let [left, right, top, bottom] = window.frame;
        let flags = 1 | 0xf << 8 | BY_USER << 12;
        let [x, y, width, height] = [x, y, width - left - right, height - top - bottom].map(|number| number as u32);
        self.send_to_window_manager(window, self.atoms._NET_MOVERESIZE_WINDOW, [flags, x, y, width, height])
    }
}
