//! The connection to the X display, and the thread that reads its events.

use std::{
    os::unix::net::UnixStream,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use x11rb::{
    connection::Connection,
    protocol::{
        Event,
        damage::{ConnectionExt as _, ReportLevel},
        xfixes::{ConnectionExt as _, SelectionEventMask},
        xproto::{
            AtomEnum, ChangeWindowAttributesAux, ClientMessageEvent, ConnectionExt, CreateWindowAux, EventMask,
            WindowClass,
        },
    },
    rust_connection::{DefaultStream, RustConnection},
};

use super::{Rect, screen, tray::Tray};
use crate::session::DesktopSession;

x11rb::atom_manager! {
    pub Atoms: AtomsCookie {
        _NET_REQUEST_FRAME_EXTENTS, _NET_SYSTEM_TRAY_OPCODE, _NET_SYSTEM_TRAY_ORIENTATION, _NET_SYSTEM_TRAY_S0, _XEMBED, MANAGER,
        CLIPBOARD, INCR, TARGETS, UTF8_STRING, WM_PROTOCOLS, _NET_ACTIVE_WINDOW,
        _NET_CLIENT_LIST_STACKING, _NET_CLOSE_WINDOW,
        _NET_FRAME_EXTENTS, _NET_MOVERESIZE_WINDOW, _NET_SUPPORTING_WM_CHECK, _NET_WM_NAME, _NET_WM_PID, _NET_WM_PING,
        _NET_WM_STATE, _NET_WM_STATE_MAXIMIZED_HORZ, _NET_WM_STATE_MAXIMIZED_VERT,
    }
}

/// How long an app may take to answer a ping before it counts as frozen.
const PING_TIMEOUT: Duration = Duration::from_secs(3);

pub struct XDisplay {
    pub(super) connection: RustConnection,
    pub(super) root: u32,
    /// A window of ours that is never shown, for the clipboard.
    pub(super) own_window: u32,
    pub(super) atoms: Atoms,
    pub(super) events: broadcast::Sender<Event>,
    pub(super) clipboard: Mutex<String>,
    pub(super) clipboard_read_lock: tokio::sync::Mutex<()>,
    pub(super) shared_memory: Mutex<Option<screen::SharedMemory>>,
    pub(super) tray: Mutex<Option<Tray>>,
    pub screen: Rect,
    /// The box around all that was drawn since it was last taken.
    damage: Mutex<Option<Rect>>,
    /// Broadcasts each rectangle that is drawn. A receiver that falls behind takes the whole screen as drawn.
    pub drawn: broadcast::Sender<Rect>,
    pub lost: CancellationToken,
}

impl XDisplay {
    pub(super) fn connect(session: &DesktopSession, activity: watch::Sender<Instant>) -> Result<Arc<Self>> {
        let (connection, screen) = match session.started_display() {
            Some((socket, kind, cookie)) => {
                let (stream, _) = DefaultStream::from_unix_stream(UnixStream::connect(socket)?)?;
                (RustConnection::connect_to_stream_with_auth_info(stream, 0, kind, cookie)?, 0)
            }
            None => x11rb::connect(None)?,
        };
        let setup = &connection.setup().roots[screen];
        ensure!(setup.root_depth >= 24, "the display has too few colours; it needs a depth of 24");
        let root = setup.root;
        let screen = [0, 0, setup.width_in_pixels.into(), setup.height_in_pixels.into()];
        let own_window = connection.generate_id()?;
        let attributes = CreateWindowAux::new().event_mask(EventMask::PROPERTY_CHANGE);
        connection.create_window(0, own_window, root, 0, 0, 1, 1, 0, WindowClass::INPUT_ONLY, 0, &attributes)?;
        let attributes =
            ChangeWindowAttributesAux::new().event_mask(EventMask::PROPERTY_CHANGE | EventMask::SUBSTRUCTURE_NOTIFY);
        connection.change_window_attributes(root, &attributes)?;
        connection.damage_query_version(1, 1)?.reply()?;
        connection.damage_create(connection.generate_id()?, root, ReportLevel::RAW_RECTANGLES)?;
        let atoms = Atoms::new(&connection)?.reply()?;
        let events = broadcast::Sender::new(256);
        connection.xfixes_query_version(5, 0)?.reply()?;
        connection.xfixes_select_selection_input(
            own_window,
            atoms.CLIPBOARD,
            SelectionEventMask::SET_SELECTION_OWNER,
        )?;

        let drawn = broadcast::Sender::new(2048);
        let display = Arc::new(Self {
            connection,
            root,
            own_window,
            atoms,
            events,
            clipboard: Mutex::default(),
            clipboard_read_lock: Default::default(),
            shared_memory: Mutex::default(),
            tray: Mutex::default(),
            screen,
            damage: Mutex::default(),
            drawn,
            lost: CancellationToken::new(),
        });
        let listener = display.clone();
        std::thread::spawn(move || {
            let _lost = listener.lost.drop_guard_ref();
            while let Ok(event) = listener.connection.wait_for_event() {
                if listener.handle_event(event) {
                    activity.send_replace(Instant::now());
                }
            }
        });
        Ok(display)
    }

    /// Handles an X event, and returns whether it means that the desktop changed.
    fn handle_event(&self, event: Event) -> bool {
        match event {
            Event::DamageNotify(damage) => {
                let [x, y, width, height] =
                    [damage.area.x.into(), damage.area.y.into(), damage.area.width.into(), damage.area.height.into()];
                let _ = self.drawn.send([x, y, width, height]);
                let mut all = self.damage.lock().expect("no panic under the lock");
                let [ax, ay, aw, ah] = all.unwrap_or([x, y, width, height]);
                let left = ax.min(x);
                let top = ay.min(y);
                *all = Some([left, top, (ax + aw).max(x + width) - left, (ay + ah).max(y + height) - top]);
                true
            }
            Event::SelectionRequest(request) => {
                let _ = self.answer_selection_request(&request);
                false
            }
            Event::Error(_) | Event::MappingNotify(_) => false,
            event => {
                let _ = self.handle_tray_event(&event);
                let is_change = !matches!(
                    event,
                    Event::ClientMessage(_) | Event::SelectionNotify(_) | Event::XfixesSelectionNotify(_)
                );
                let _ = self.events.send(event);
                is_change
            }
        }
    }

    pub fn take_damage(&self) -> Option<Rect> {
        self.damage.lock().expect("no panic under the lock").take()
    }

    pub(super) fn read_u32_property(&self, window: u32, property: impl Into<u32>) -> Result<Vec<u32>> {
        let reply = self.connection.get_property(false, window, property.into(), AtomEnum::ANY, 0, 4096)?.reply()?;
        Ok(reply.value32().map(Iterator::collect).unwrap_or_default())
    }

    /// Waits until the server has done all that it was asked.
    pub(super) fn sync(&self) -> Result<()> {
        self.connection.get_input_focus()?.reply()?;
        Ok(())
    }

    /// Waits until the window manager has read what came before. Clicks pass through it, so they stall while it is
    /// busy.
    pub async fn sync_with_window_manager(&self) -> Result<()> {
        let mut events = self.events.subscribe();
        let request = ClientMessageEvent::new(32, self.own_window, self.atoms._NET_REQUEST_FRAME_EXTENTS, [0; 5]);
        self.connection.send_event(false, self.root, EventMask::SUBSTRUCTURE_REDIRECT, request)?;
        self.sync()?;
        let wanted = (self.own_window, self.atoms._NET_FRAME_EXTENTS);
        let answered = async {
            while !matches!(events.recv().await, Ok(Event::PropertyNotify(change))
                if (change.window, change.atom) == wanted)
            {}
        };
        let _ = tokio::time::timeout(PING_TIMEOUT, answered).await;
        Ok(())
    }

    pub async fn wait_for_window_manager(&self) -> Result<()> {
        let mut events = self.events.subscribe();
        // The property outlasts a window manager that was killed, but the window that it names does not.
        let names_itself = |window: &u32| {
            self.read_u32_property(*window, self.atoms._NET_SUPPORTING_WM_CHECK).is_ok_and(|named| named == [*window])
        };
        while !self.read_u32_property(self.root, self.atoms._NET_SUPPORTING_WM_CHECK)?.first().is_some_and(names_itself)
        {
            let _ = events.recv().await;
        }
        Ok(())
    }

    /// Waits until the focused app has read all the input that was sent to it. Returns false if there is no telling.
    pub async fn sync_with_focused_app(&self) -> Result<bool> {
        let Atoms { WM_PROTOCOLS, _NET_WM_PING, _NET_ACTIVE_WINDOW, .. } = self.atoms;
        let window = self.read_u32_property(self.root, _NET_ACTIVE_WINDOW)?.first().copied().unwrap_or(0);
        if !self.read_u32_property(window, WM_PROTOCOLS).is_ok_and(|protocols| protocols.contains(&_NET_WM_PING)) {
            return Ok(false);
        }
        let mut events = self.events.subscribe();
        let mark = rand::random();
        let ping = ClientMessageEvent::new(32, window, WM_PROTOCOLS, [_NET_WM_PING, 0, window, mark, 0]);
        self.connection.send_event(false, window, EventMask::NO_EVENT, ping)?;
        self.sync()?;
        let answered = async {
            // A window that the input closed never answers, and has no need to.
            while self.read_u32_property(self.root, _NET_ACTIVE_WINDOW).is_ok_and(|active| active == [window]) {
                if matches!(events.recv().await, Ok(Event::ClientMessage(pong)) if pong.data.as_data32()[3] == mark) {
                    return;
                }
            }
        };
        ensure!(tokio::time::timeout(PING_TIMEOUT, answered).await.is_ok(), "the focused app is not answering");
        Ok(true)
    }
}
