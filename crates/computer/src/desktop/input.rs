//! Drives the pointer and the keyboard through XTEST. Every key is looked up before the first goes down, so an error
//! leaves no key held.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use x11rb::{
    connection::Connection,
    protocol::{
        xproto::{
            BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT, ConnectionExt, KEY_PRESS_EVENT, KEY_RELEASE_EVENT, KeyButMask,
            MOTION_NOTIFY_EVENT,
        },
        xtest::ConnectionExt as _,
    },
};

use super::{XDisplay, keys};

pub type Point = (i32, i32);

const MAX_TEXT_CHARS: usize = 20_000;
/// How many characters are typed before the app is asked whether it has kept up. A person who takes control waits for
/// at most this many to be handled.
const BURST_CHARS: usize = 100;
const TYPING_TIMEOUT: Duration = Duration::from_secs(40);

/// Which key gives each keysym, and which spare keys can be lent to keysyms that the keyboard lacks.
struct Keymap {
    /// Each keysym's keycode, and whether it needs Shift.
    keys: HashMap<u32, (u8, bool)>,
    spare: Vec<u8>,
    width: u8,
}

/// The modifier keys and the buttons that a person is holding down.
#[derive(Default)]
pub struct HeldInput {
    keys: Vec<u8>,
    /// The held buttons, with a bit each for left, right and middle.
    pub buttons: u8,
}

impl XDisplay {
    fn fake_input(&self, kind: u8, detail: u8, (x, y): Point) -> Result<()> {
        self.connection.xtest_fake_input(kind, detail, 0, self.root, x as i16, y as i16, 0)?;
        Ok(())
    }

    pub fn check_point(&self, (x, y): Point) -> Result<()> {
        let [.., width, height] = self.screen;
        ensure!(
            (0..width).contains(&x) && (0..height).contains(&y),
            "({x}, {y}) is off the screen, which is {width}x{height}"
        );
        Ok(())
    }

    pub fn move_to(&self, point: Point) -> Result<()> {
        self.check_point(point)?;
        self.fake_input(MOTION_NOTIFY_EVENT, 0, point)?;
        self.sync()
    }

    /// Buttons 1 to 3 are left, middle and right, and 4 to 7 scroll up, down, left and right.
    pub fn click(&self, button: u8, times: u32) -> Result<()> {
        for _ in 0..times {
            self.fake_input(BUTTON_PRESS_EVENT, button, (0, 0))?;
            self.fake_input(BUTTON_RELEASE_EVENT, button, (0, 0))?;
        }
        self.sync()
    }

    pub async fn drag(&self, from: Point, to: Point) -> Result<()> {
        const STEPS: i32 = 8;
        self.check_point(to)?;
        self.move_to(from)?;
        self.fake_input(BUTTON_PRESS_EVENT, 1, from)?;
        // The moves are a frame apart, because apps merge moves within one frame and need several to tell a drag from a
        // jump.
        for step in 1..=STEPS {
            self.move_to((from.0 + (to.0 - from.0) * step / STEPS, from.1 + (to.1 - from.1) * step / STEPS))?;
            tokio::time::sleep(Duration::from_millis(17)).await;
        }
        self.fake_input(BUTTON_RELEASE_EVENT, 1, to)?;
        self.sync()
    }

    fn keymap(&self) -> Result<Keymap> {
        let first = self.connection.setup().min_keycode;
        let last = self.connection.setup().max_keycode;
        let map = self.connection.get_keyboard_mapping(first, last - first + 1)?.reply()?;
        let modifiers = self.connection.get_modifier_mapping()?.reply()?;
        let mut keymap = Keymap { keys: HashMap::new(), spare: Vec::new(), width: map.keysyms_per_keycode };
        // Past the letters and the navigation keys are media keys, which a desktop with no hardware can do without.
        let is_spare = |code: u8| code > 135 && !modifiers.keycodes.contains(&code);
        for (code, keysyms) in (first..=last).zip(map.keysyms.chunks(map.keysyms_per_keycode.into())) {
            if is_spare(code) {
                keymap.spare.push(code);
                continue;
            }
            for (keysym, shifted) in keysyms.iter().zip([false, true]) {
                keymap.keys.entry(*keysym).or_insert((code, shifted));
            }
        }
        Ok(keymap)
    }

    /// Lends spare keys to the keysyms that the keyboard lacks, for as many of `keysyms` as that covers. Returns how
    /// many.
    async fn lend_spare_keys(&self, keymap: &mut Keymap, keysyms: &[u32]) -> Result<usize> {
        let mut lacking = Vec::new();
        let fits = |keysym: &&u32| {
            let is_new = !keymap.keys.contains_key(keysym) && !lacking.contains(*keysym);
            lacking.extend(is_new.then_some(**keysym));
            lacking.len() <= keymap.spare.len()
        };
        let covered = keysyms.iter().take(BURST_CHARS).take_while(fits).count();
        ensure!(covered > 0, "this keyboard has no spare key for that; use `paste`");
        if lacking.is_empty() {
            return Ok(covered);
        }
        // An app looks a key up when it reads the event, so it must have read all earlier keys before the spare keys
        // are remapped.
        if !self.sync_with_focused_app().await? {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        keymap.keys.retain(|_, (code, _)| !keymap.spare.contains(code));
        let mut loans: Vec<_> =
            keysyms[..covered].iter().copied().filter(|keysym| !keymap.keys.contains_key(keysym)).collect();
        loans.sort_unstable();
        loans.dedup();
        let loans: Vec<_> = keymap.spare.iter().copied().zip(loans).collect();
        for run in loans.chunk_by(|a, b| a.0 + 1 == b.0) {
            let rows: Vec<_> = run.iter().flat_map(|(_, keysym)| vec![*keysym; keymap.width.into()]).collect();
            self.connection.change_keyboard_mapping(run.len() as u8, run[0].0, keymap.width, &rows)?;
        }
        self.sync_with_window_manager().await?;
        keymap.keys.extend(loans.into_iter().map(|(code, keysym)| (keysym, (code, false))));
        Ok(keysyms[..covered].iter().take_while(|keysym| keymap.keys.contains_key(keysym)).count())
    }

    /// Presses keys together, and lets them go in the opposite order.
    fn chord(&self, keymap: &Keymap, keysyms: &[u32]) -> Result<()> {
        let key = |keysym: &u32| keymap.keys.get(keysym).copied().context("this keyboard lacks that key");
        let mut codes = Vec::new();
        for (code, shifted) in keysyms.iter().map(key).collect::<Result<Vec<_>>>()? {
            codes.extend(shifted.then(|| key(&keys::SHIFT)).transpose()?.map(|shift| shift.0));
            codes.push(code);
        }
        for code in codes.iter() {
            self.fake_input(KEY_PRESS_EVENT, *code, (0, 0))?;
        }
        for code in codes.iter().rev() {
            self.fake_input(KEY_RELEASE_EVENT, *code, (0, 0))?;
        }
        Ok(())
    }

    /// Presses and releases modifiers and buttons until exactly `names` and `buttons` are down.
    pub fn hold(&self, held: &mut HeldInput, names: &[String], buttons: u8) -> Result<()> {
        let mut keys = Vec::new();
        if !names.is_empty() {
            let keymap = self.keymap()?;
            keys.extend(keys::of_combo(&names.join("+"))?.iter().filter_map(|keysym| Some(keymap.keys.get(keysym)?.0)));
        }
        for (kind, these, but) in [(KEY_RELEASE_EVENT, &held.keys, &keys), (KEY_PRESS_EVENT, &keys, &held.keys)] {
            for key in these.iter().filter(|key| !but.contains(key)) {
                self.fake_input(kind, *key, (0, 0))?;
            }
        }
        for (bit, button) in [(1, 1), (2, 3), (4, 2)].into_iter().filter(|(bit, _)| (held.buttons ^ buttons) & bit != 0)
        {
            self.fake_input(
                if buttons & bit != 0 { BUTTON_PRESS_EVENT } else { BUTTON_RELEASE_EVENT },
                button,
                (0, 0),
            )?;
        }
        *held = HeldInput { keys, buttons };
        Ok(self.connection.flush()?)
    }

    pub async fn press(&self, combo: &str) -> Result<()> {
        let keysyms = keys::of_combo(combo)?;
        let mut keymap = self.keymap()?;
        self.lend_spare_keys(&mut keymap, &keysyms).await?;
        self.chord(&keymap, &keysyms)?;
        self.sync()
    }

    /// Takes back the keys that were lent, since the keyboard's map would tell which characters were typed.
    pub fn forget_lent_keys(&self) -> Result<()> {
        let keymap = self.keymap()?;
        for run in keymap.spare.chunk_by(|a, b| a + 1 == *b) {
            let rows = vec![0; run.len() * usize::from(keymap.width)];
            self.connection.change_keyboard_mapping(run.len() as u8, run[0], keymap.width, &rows)?;
        }
        self.sync()
    }

    /// Types in bursts, and stops before a burst if `before_burst` fails.
    pub async fn type_text(&self, text: &str, before_burst: impl AsyncFn() -> Result<()>) -> Result<()> {
        let keysyms = text.replace("\r\n", "\n").chars().map(keys::of_char).collect::<Result<Vec<_>>>()?;
        ensure!(
            keysyms.len() <= MAX_TEXT_CHARS,
            "`type` takes up to {MAX_TEXT_CHARS} characters; use `paste` or a file for more"
        );
        let mut keymap = self.keymap()?;
        let started = Instant::now();
        let mut typed = 0;
        if self.connection.query_pointer(self.root)?.reply()?.mask.contains(KeyButMask::LOCK) {
            self.chord(&keymap, &[keys::CAPS_LOCK])?;
        }
        while typed < keysyms.len() {
            let so_far = || format!("{typed} of {} characters were typed", keysyms.len());
            ensure!(started.elapsed() < TYPING_TIMEOUT, "time ran out after {}; use `paste` for long text", so_far());
            if typed > 0 {
                self.sync_with_focused_app().await.with_context(so_far)?;
            }
            let count = self.lend_spare_keys(&mut keymap, &keysyms[typed..]).await.with_context(so_far)?;
            before_burst().await.with_context(so_far)?;
            for keysym in &keysyms[typed..typed + count] {
                self.chord(&keymap, &[*keysym])?;
            }
            typed += count;
        }
        self.sync()
    }
}
