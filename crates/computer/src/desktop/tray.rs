//! A tray, for the apps that hide in one or refuse to start without one. It follows freedesktop.org's System Tray
//! Protocol, which apps that prefer a StatusNotifierItem fall back to.
//!
//! The tray takes no room from windows. It floats in the screen's bottom right corner, and only while it has an icon.

use anyhow::Result;
use x11rb::{
    CURRENT_TIME,
    connection::Connection,
    protocol::{
        Event,
        xproto::{
            AtomEnum, ClientMessageEvent, ConfigureWindowAux, ConnectionExt, CreateWindowAux, EventMask, PropMode,
            SetMode, StackMode, WindowClass,
        },
    },
    wrapper::ConnectionExt as _,
};

use super::{Rect, XDisplay};

const ICON_SIDE: i32 = 32;
const BACKGROUND: u32 = 0x80_80_80;
const REQUEST_DOCK: u32 = 0;

pub struct Tray {
    window: u32,
    /// The apps' windows, from left to right.
    icons: Vec<u32>,
}

impl XDisplay {
    pub fn open_tray(&self) -> Result<()> {
        let mut tray = self.tray.lock().expect("no panic under the lock");
        if tray.is_some() {
            return Ok(());
        }
        let connection = &self.connection;
        let window = connection.generate_id()?;
        // Redirection keeps the apps from resizing their icons.
        let events = EventMask::SUBSTRUCTURE_NOTIFY | EventMask::SUBSTRUCTURE_REDIRECT;
        let attributes = CreateWindowAux::new().override_redirect(1).background_pixel(BACKGROUND).event_mask(events);
        connection.create_window(0, window, self.root, 0, 0, 1, 1, 0, WindowClass::INPUT_OUTPUT, 0, &attributes)?;
        let orientation = self.atoms._NET_SYSTEM_TRAY_ORIENTATION;
        connection.change_property32(PropMode::REPLACE, window, orientation, AtomEnum::CARDINAL, &[0])?;
        let selection = self.atoms._NET_SYSTEM_TRAY_S0;
        connection.set_selection_owner(window, selection, CURRENT_TIME)?;
        let announcement =
            ClientMessageEvent::new(32, self.root, self.atoms.MANAGER, [CURRENT_TIME, selection, window, 0, 0]);
        connection.send_event(false, self.root, EventMask::STRUCTURE_NOTIFY, announcement)?;
        *tray = Some(Tray { window, icons: Vec::new() });
        Ok(connection.flush()?)
    }

    /// Returns each icon's title and place.
    pub fn tray_icons(&self) -> Vec<(String, Rect)> {
        let icons = self.tray.lock().expect("no panic under the lock").as_ref().map(|tray| tray.icons.clone());
        let icons = icons.unwrap_or_default();
        let [left, top, ..] = self.tray_bounds(icons.len());
        let describe = |(index, icon): (i32, u32)| {
            let title = self.title(icon).unwrap_or_default();
            (title, [left + index * ICON_SIDE, top, ICON_SIDE, ICON_SIDE])
        };
        (0..).zip(icons).map(describe).collect()
    }

    fn tray_bounds(&self, icon_count: usize) -> Rect {
        let width = ICON_SIDE * icon_count as i32;
        [self.screen[2] - width, self.screen[3] - ICON_SIDE, width, ICON_SIDE]
    }

    pub(super) fn handle_tray_event(&self, event: &Event) -> Result<()> {
        let mut tray = self.tray.lock().expect("no panic under the lock");
        let Some(Tray { window, icons }) = tray.as_mut() else { return Ok(()) };
        let connection = &self.connection;
        match event {
            Event::ClientMessage(message) if message.type_ == self.atoms._NET_SYSTEM_TRAY_OPCODE => {
                let [_, operation, icon, ..] = message.data.as_data32();
                if operation != REQUEST_DOCK || icons.contains(&icon) {
                    return Ok(());
                }
                connection.change_save_set(SetMode::INSERT, icon)?;
                // The app may have ended since it asked.
                connection.reparent_window(icon, *window, 0, 0)?.check()?;
                let embedded = ClientMessageEvent::new(32, icon, self.atoms._XEMBED, [CURRENT_TIME, 0, 0, *window, 0]);
                connection.send_event(false, icon, EventMask::NO_EVENT, embedded)?;
                icons.push(icon);
            }
            Event::DestroyNotify(gone) if icons.contains(&gone.window) => icons.retain(|icon| *icon != gone.window),
            Event::ReparentNotify(moved) if icons.contains(&moved.window) && moved.parent != *window => {
                icons.retain(|icon| *icon != moved.window)
            }
            Event::MapRequest(request) if icons.contains(&request.window) => {}
            // A window that has come to the front may cover the tray.
            Event::PropertyNotify(change)
                if change.atom == self.atoms._NET_CLIENT_LIST_STACKING && !icons.is_empty() => {}
            _ => return Ok(()),
        }
        let side = ICON_SIDE as u32;
        for (index, icon) in (0..).zip(icons.iter()) {
            connection.configure_window(
                *icon,
                &ConfigureWindowAux::new().x(index * ICON_SIDE).y(0).width(side).height(side),
            )?;
            connection.map_window(*icon)?;
        }
        if icons.is_empty() {
            connection.unmap_window(*window)?;
        } else {
            let [left, top, width, _] = self.tray_bounds(icons.len());
            let place = ConfigureWindowAux::new().x(left).y(top).width(width as u32).height(side);
            connection.configure_window(*window, &place.stack_mode(StackMode::ABOVE))?;
            connection.map_window(*window)?;
        }
        Ok(connection.flush()?)
    }
}
