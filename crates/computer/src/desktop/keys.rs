//! The names of keys, and the keysyms that X has for them.

use anyhow::{Context, Result, bail};

pub const SHIFT: u32 = 0xffe1;
pub const CAPS_LOCK: u32 = 0xffe5;

const NAMED_KEYS: &[(&str, u32)] = &[
    ("ctrl control control_l", 0xffe3),
    ("shift shift_l", SHIFT),
    ("alt option alt_l", 0xffe9),
    ("super meta cmd win super_l", 0xffeb),
    ("enter return", 0xff0d),
    ("kp_enter", 0xff8d),
    ("tab", 0xff09),
    ("escape esc", 0xff1b),
    ("backspace", 0xff08),
    ("delete del", 0xffff),
    ("insert", 0xff63),
    ("home", 0xff50),
    ("end", 0xff57),
    ("left arrowleft", 0xff51),
    ("up arrowup", 0xff52),
    ("right arrowright", 0xff53),
    ("down arrowdown", 0xff54),
    ("pageup page_up prior", 0xff55),
    ("pagedown page_down next", 0xff56),
    ("menu", 0xff67),
    ("print", 0xff61),
    ("capslock caps_lock", CAPS_LOCK),
    ("space", 0x20),
    ("plus", 0x2b),
    ("minus", 0x2d),
    ("equal", 0x3d),
    ("comma", 0x2c),
    ("period", 0x2e),
    ("slash", 0x2f),
];

pub fn of_char(c: char) -> Result<u32> {
    Ok(match c {
        '\n' => 0xff0d,
        '\t' => 0xff09,
        c if c.is_control() => {
            bail!("{c:?} cannot be typed, so nothing was; use `key` for keys and `paste` for such text")
        }
        ' '..='ÿ' => c.into(),
        c => 0x0100_0000 + u32::from(c),
    })
}

/// Returns the keysyms of a combination such as `ctrl+shift+t`, in the order that the keys go down.
pub fn of_combo(combo: &str) -> Result<Vec<u32>> {
    let combo = combo.trim();
    let names: Vec<_> = match combo.strip_suffix('+').filter(|rest| rest.is_empty() || rest.ends_with('+')) {
        Some(rest) => rest.split_terminator('+').map(str::trim).chain(["plus"]).collect(),
        None => combo.split('+').map(str::trim).collect(),
    };
    let key = |name: &str| {
        // In a combination `ctrl+A` means the A key, not Shift too.
        let lower = name.to_lowercase();
        if let Ok(c) = if names.len() == 1 { name } else { &lower }.parse::<char>() {
            return of_char(c);
        }
        let function = lower
            .strip_prefix('f')
            .and_then(|number| number.parse::<u32>().ok())
            .filter(|number| (1..=12).contains(number));
        let named = NAMED_KEYS
            .iter()
            .find(|(names, _)| names.split(' ').any(|alias| alias == lower))
            .map(|(_, keysym)| *keysym);
        function.map(|number| 0xffbd + number).or(named).with_context(|| {
            let known: Vec<_> = NAMED_KEYS.iter().filter_map(|(names, _)| names.split(' ').next()).collect();
            format!(
                "{name:?} is not a key, so nothing was pressed. Use one character, f1 to f12, or: {}",
                known.join(", ")
            )
        })
    };
    anyhow::ensure!(names.len() <= 6, "a combination has at most 6 keys");
    names.iter().copied().map(key).collect()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::of_combo;

    #[test]
    fn case_and_spaces_do_not_change_a_combination_and_an_unknown_key_is_named() {
        let keys = [("ctrl", 0xffe3), ("alt", 0xffe9), ("page_up", 0xff55), ("f12", 0xffc9), ("a", 0x61), ("/", 0x2f)];
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let (names, keysyms): (Vec<_>, Vec<_>) =
                (0..random.random_range(2..6)).map(|_| *keys.choose(&mut random).unwrap()).unzip();
            let combo = names.join(["+", " + "].choose(&mut random).unwrap());
            let combo: String =
                combo.chars().map(|c| if random.random() { c.to_ascii_uppercase() } else { c }).collect();
            assert_eq!(of_combo(&combo).unwrap(), keysyms, "{combo}");
            assert_eq!(of_combo(&format!("{combo}++")).unwrap(), [&keysyms[..], &[0x2b]].concat(), "{combo}");
            assert!(of_combo(&format!("{combo}+f13")).unwrap_err().to_string().starts_with("\"f13\" is not a key"));
        }
    }
}
