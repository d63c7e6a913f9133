//! Native apps' widgets, read over AT-SPI.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::join_all};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use zbus::Connection;

use super::{
    Rect,
    atspi::{AccessibleAddress, call, property, registry, state},
    snapshot::{TopLevelWidget, WidgetLine, WidgetSnapshot},
    windows::Window,
};
use crate::session::{DesktopPart, DesktopSession};

/// How long reading one app's whole tree may take.
const APP_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_NODES: usize = 1500;
const MAX_DEPTH: usize = 60;
const MAX_TEXT_CHARS: i32 = 2000;
const MAX_REFERENCES: usize = 50_000;

/// The AT-SPI states that are shown, by their bit.
const STATES: [(u32, &str); 7] = [
    (12, "focused"),
    (4, "checked"),
    (23, "selected"),
    (20, "pressed"),
    (10, "expanded"),
    (7, "editable"),
    (32, "mixed"),
];
const DEFUNCT: u64 = 1 << 6;
const EDITABLE: u64 = 1 << 7;
const SENSITIVE: u64 = 1 << 24;
const SHOWING: u64 = 1 << 25;
/// Roles that only hold other widgets. Such a widget is left out unless it has a name.
const CONTAINERS: [&str; 8] =
    ["filler", "panel", "generic", "group", "scroll pane", "viewport", "separator", "section"];
const WITH_VALUE: [&str; 4] = ["slider", "progress bar", "level bar", "spin button"];

#[derive(Clone)]
struct WidgetNode {
    address: AccessibleAddress,
    /// The id of the window that the widget is in.
    window: Option<String>,
    /// Where that window's contents start, for a toolkit that knows positions only within its window.
    origin: Option<(i32, i32)>,
}

#[derive(Default)]
struct WidgetReferences {
    count: usize,
    numbers: HashMap<AccessibleAddress, usize>,
    nodes: HashMap<usize, WidgetNode>,
}

impl WidgetReferences {
    /// Forgets every widget but keeps the count, so that no number is used twice.
    fn forget(&mut self) {
        *self = Self { count: self.count, ..Self::default() };
    }
}

pub struct Widgets {
    session: Arc<DesktopSession>,
    activity: watch::Sender<Instant>,
    bus: tokio::sync::Mutex<Option<(Connection, AbortOnDropHandle<()>)>>,
    /// Apps report changes for as long as this connection lasts.
    subscriber: tokio::sync::Mutex<Option<Connection>>,
    /// The last snapshot, and the last activity before it.
    cached: tokio::sync::Mutex<Option<(Instant, Arc<WidgetSnapshot>)>>,
    references: Mutex<WidgetReferences>,
}

async fn bounds(bus: &Connection, node: &WidgetNode) -> Result<Rect> {
    let (x, y, width, height): (i32, i32, i32, i32) =
        call(bus, &node.address, "Component.GetExtents", &u32::from(node.origin.is_some())).await?;
    let (left, top) = node.origin.unwrap_or_default();
    Ok([x.saturating_add(left), y.saturating_add(top), width, height])
}

impl Widgets {
    pub(super) fn new(session: Arc<DesktopSession>, activity: watch::Sender<Instant>) -> Self {
        Self {
            session,
            activity,
            bus: Default::default(),
            subscriber: Default::default(),
            cached: Default::default(),
            references: Mutex::default(),
        }
    }

    async fn connect(&self) -> Result<Connection> {
        self.session.wait_for(&[DesktopPart::Accessibility]).await?;
        let launcher = ("org.a11y.Bus".into(), "/org/a11y/bus".try_into()?);
        let address: String = call(&self.session.bus().await?, &launcher, "org.a11y.Bus.GetAddress", &()).await?;
        Ok(zbus::connection::Builder::address(address.as_str()).build().await?)
    }

    async fn bus(&self) -> Result<Connection> {
        let mut slot = self.bus.lock().await;
        if let Some((bus, _)) = slot.as_ref().filter(|(_, listener)| !listener.is_finished()) {
            return Ok(bus.clone());
        }
        let bus = self.connect().await?;
        *self.subscriber.lock().await = None;

        let mut events =
            zbus::MessageStream::for_match_rule("type='signal',interface='org.a11y.atspi.Event.Object'", &bus, None)
                .await?;
        let activity = self.activity.clone();
        let listener = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(_)) = events.next().await {
                activity.send_replace(Instant::now());
            }
        }));
        // Bus names start over on a new bus, so an old reference could name another app's widget.
        self.references.lock().expect("no panic under the lock").forget();
        Ok(slot.insert((bus, listener)).0.clone())
    }

    /// Asks apps to report their changes, unless they have been asked.
    async fn subscribe(&self) -> Result<()> {
        let mut slot = self.subscriber.lock().await;
        if slot.is_none() {
            let bus = self.connect().await?;
            let at = registry("/org/a11y/atspi/registry");
            // Text changes are left out: they come for every character, and the drawing tells of them too.
            for event in ["object:state-changed", "object:children-changed", "object:property-change:accessible-name"] {
                call::<()>(&bus, &at, "Registry.RegisterEvent", &(event, Vec::<&str>::new(), "")).await?;
            }
            *slot = Some(bus);
        }
        Ok(())
    }

    /// Ends the apps' change reports until the next snapshot. While it has a subscriber, a GTK 3 app makes a call on
    /// the bus for each key.
    pub async fn unsubscribe(&self) {
        if let Some(bus) = self.subscriber.lock().await.take() {
            let _ = bus.close().await;
        }
        self.activity.send_replace(Instant::now());
    }

    /// Returns the widgets that show now. They are read again only if there was activity since the last snapshot.
    pub(super) async fn snapshot(&self, windows: &[Window]) -> Arc<WidgetSnapshot> {
        let mut cached = self.cached.lock().await;
        let as_of = *self.activity.borrow();
        if let Some((_, snapshot)) =
            cached.as_ref().filter(|(then, snapshot)| *then == as_of && snapshot.notes.is_empty())
        {
            return snapshot.clone();
        }
        let failed =
            |error| WidgetSnapshot { frames: Vec::new(), notes: vec![format!("Widgets cannot be read: {error:#}")] };
        cached.insert((as_of, Arc::new(self.read(windows).await.unwrap_or_else(failed)))).1.clone()
    }

    async fn read(&self, windows: &[Window]) -> Result<WidgetSnapshot> {
        let bus = self.bus().await?;
        self.subscribe().await?;
        let apps: Vec<AccessibleAddress> =
            call(&bus, &registry("/org/a11y/atspi/accessible/root"), "Accessible.GetChildren", &()).await?;
        let mut snapshot = WidgetSnapshot::default();
        for read in join_all(apps.iter().map(|app| timeout(APP_TIMEOUT, self.read_app(&bus, app, windows)))).await {
            match read.map_err(Into::into).flatten() {
                Ok((frames, is_whole)) => {
                    snapshot.frames.extend(frames);
                    snapshot.notes.extend(
                        (!is_whole)
                            .then(|| format!("An app has more than {MAX_NODES} widgets, so not all are listed.")),
                    );
                }
                Err(error) if error.is::<tokio::time::error::Elapsed>() => {
                    snapshot
                        .notes
                        .push("An app is not answering, so its widgets are missing. It may be busy or frozen.".into());
                }
                // The app has just exited.
                Err(_) => {}
            }
        }
        // An open menu is both a pop-up and the child of what opened it.
        let mut seen = HashSet::new();
        snapshot.frames.sort_by_key(|frame| frame.window.is_some());
        for frame in &mut snapshot.frames {
            frame.lines.retain(|line| seen.insert(line.reference.clone()));
        }
        Ok(snapshot)
    }

    /// Returns the app's frames, and whether all of its widgets fitted.
    async fn read_app(
        &self,
        bus: &Connection,
        app: &AccessibleAddress,
        windows: &[Window],
    ) -> Result<(Vec<TopLevelWidget>, bool)> {
        let (tops, toolkit) = tokio::join!(
            call::<Vec<AccessibleAddress>>(bus, app, "Accessible.GetChildren", &()),
            property::<String>(bus, app, "Application", "Version")
        );
        let knows_no_screen = toolkit.is_ok_and(|version| version.starts_with("4."));
        let left = AtomicUsize::new(MAX_NODES);
        let mut frames = Vec::new();
        for address in tops? {
            let title: String = property(bus, &address, "Accessible", "Name").await?;
            let mut top = WidgetNode { address, window: None, origin: None };
            let [x, y, ..] = bounds(bus, &top).await.unwrap_or_default();
            // A dialog's name is not always its window's title, but the two have the same position.
            let distance = |window: &&Window| window.bounds[0].abs_diff(x).saturating_add(window.bounds[1].abs_diff(y));
            let window =
                windows.iter().filter(|window| window.title == title || distance(window) == 0).min_by_key(distance);
            top.window = window.map(|window| window.id.clone());
            top.origin = window
                .filter(|_| knows_no_screen)
                .map(|window| (window.bounds[0] + window.frame[0], window.bounds[1] + window.frame[2]));
            frames.push(TopLevelWidget { window: top.window.clone(), lines: self.walk(bus, top, 0, &left).await? });
        }
        Ok((frames, left.into_inner() > 0))
    }

    async fn walk(
        &self,
        bus: &Connection,
        node: WidgetNode,
        level: usize,
        left: &AtomicUsize,
    ) -> Result<Vec<WidgetLine>> {
        let at = &node.address;
        let has_room = level < MAX_DEPTH
            && left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok();
        let bits = if has_room { state(bus, at).await? } else { 0 };
        // GTK 4 says only of its windows that they show, and of other widgets that they are visible.
        if bits & SHOWING == 0 && (node.origin.is_none() || level == 0 || bits & 1 << 30 == 0) {
            return Ok(Vec::new());
        }
        let (role, name, children) = tokio::try_join!(
            call::<String>(bus, at, "Accessible.GetRoleName", &()),
            property::<String>(bus, at, "Accessible", "Name"),
            call::<Vec<AccessibleAddress>>(bus, at, "Accessible.GetChildren", &()),
        )?;
        let is_listed = level > 0 && !(name.is_empty() && CONTAINERS.contains(&role.as_str()));
        let own_line = async { if is_listed { self.line(bus, &node, &role, &name, bits).await.ok() } else { None } };
        let below = children
            .into_iter()
            .take(MAX_NODES)
            .map(|address| Box::pin(self.walk(bus, WidgetNode { address, ..node.clone() }, level + 1, left)));
        let (own_line, below) = tokio::join!(own_line, join_all(below));

        // The children are sorted into reading order, since a grid lists them in the order they were added, or the
        // opposite.
        let mut below: Vec<_> = below.into_iter().flatten().collect();
        below.sort_by_key(|lines| lines.first().map(|line| (line.bounds[1], line.bounds[0])));
        let indent = usize::from(own_line.is_some());
        // A widget that fails has gone since its parent was read.
        Ok(own_line
            .into_iter()
            .chain(below.into_iter().flatten().map(|line| WidgetLine { depth: line.depth + indent, ..line }))
            .collect())
    }

    async fn line(&self, bus: &Connection, node: &WidgetNode, role: &str, name: &str, bits: u64) -> Result<WidgetLine> {
        let at = &node.address;
        let value = async {
            if WITH_VALUE.contains(&role) {
                return Some(property::<f64>(bus, at, "Value", "CurrentValue").await.ok()?.to_string());
            }
            if role == "password text" {
                let count: i32 = property(bus, at, "Text", "CharacterCount").await.ok()?;
                return Some("•".repeat(count.clamp(0, 64) as usize));
            }
            (bits & EDITABLE != 0 || ["text", "terminal", "paragraph"].contains(&role)).then_some(())?;
            let count: i32 = property(bus, at, "Text", "CharacterCount").await.ok()?;
            // A terminal's newest text is at its end.
            let start = if role == "terminal" { (count - MAX_TEXT_CHARS).max(0) } else { 0 };
            let text: String = call(bus, at, "Text.GetText", &(start, count.min(start + MAX_TEXT_CHARS))).await.ok()?;
            Some(if count > start + MAX_TEXT_CHARS { text + "…" } else { text })
        };
        let (bounds, value) = tokio::join!(bounds(bus, node), value);
        let bounds = bounds?;
        let name = name.chars().take(MAX_TEXT_CHARS as usize).collect::<String>();
        ensure!(bounds[2] > 0 && bounds[3] > 0 && bounds[0] > -30_000, "it is scrolled out of sight");

        let reference = format!("n{}", self.number(node));
        let mut description =
            format!("{} {} [{reference}]", role.replace("push button", "button"), serde_json::json!(name));
        if let Some(value) = &value {
            write!(description, " value={}", serde_json::json!(value))?;
        }
        let states = STATES.iter().filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, word)| *word);
        for word in states.chain((bits & SENSITIVE == 0).then_some("disabled")) {
            write!(description, " {word}")?;
        }
        Ok(WidgetLine {
            reference,
            depth: 0,
            description,
            text: format!("{name}\n{}", value.unwrap_or_default()),
            bounds,
        })
    }

    /// Returns a widget's ref number. A widget keeps its number, and no number is used twice.
    fn number(&self, node: &WidgetNode) -> usize {
        let references = &mut *self.references.lock().expect("no panic under the lock");
        if references.nodes.len() >= MAX_REFERENCES {
            references.forget();
        }
        let number = *references.numbers.entry(node.address.clone()).or_insert(references.count + 1);
        references.count = references.count.max(number);
        references.nodes.insert(number, node.clone());
        number
    }

    async fn find(&self, reference: &str) -> Result<(Connection, WidgetNode, u64)> {
        let bus = self.bus().await?;
        let stale = || format!("{reference} is gone or not answering; capture again for the current refs");
        let number = reference.trim_matches(['[', ']']).strip_prefix('n').and_then(|number| number.parse().ok());
        let node = number
            .and_then(|number| self.references.lock().expect("no panic under the lock").nodes.get(&number).cloned());
        let node = node.with_context(stale)?;
        let bits = state(&bus, &node.address).await.ok().filter(|bits| bits & DEFUNCT == 0).with_context(stale)?;
        ensure!(
            bits & SHOWING != 0 || node.origin.is_some(),
            "{reference} is not showing; capture again for the current refs"
        );
        ensure!(bits & SENSITIVE != 0, "{reference} is disabled");
        Ok((bus, node, bits))
    }

    /// Returns where a widget is now, and the id of its window.
    pub async fn locate(&self, reference: &str) -> Result<(Rect, Option<String>)> {
        let (bus, node, _) = self.find(reference).await?;
        Ok((bounds(&bus, &node).await?, node.window))
    }

    /// Has the app itself press a button whose position cannot be trusted, as in GTK 4. Returns false for any other
    /// widget.
    pub async fn press_unplaced(&self, reference: &str) -> Result<bool> {
        let (bus, node, _) = self.find(reference).await?;
        let action = call::<String>(&bus, &node.address, "Action.GetName", &0);
        if node.origin.is_none() || !action.await.is_ok_and(|name| name.eq_ignore_ascii_case("click")) {
            return Ok(false);
        }
        call(&bus, &node.address, "Action.DoAction", &0).await
    }

    pub async fn fill(&self, reference: &str, text: &str) -> Result<()> {
        let (bus, node, bits) = self.find(reference).await?;
        // The bus drops whoever sends a NUL.
        ensure!(!text.contains('\0'), "a field cannot hold a NUL");
        ensure!(bits & EDITABLE != 0, "{reference} is not a field that takes text");
        ensure!(
            call::<bool>(&bus, &node.address, "EditableText.SetTextContents", &text).await?,
            "{reference} did not take the text"
        );
        Ok(())
    }
}
