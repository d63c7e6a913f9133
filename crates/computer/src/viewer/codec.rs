//! Turns changes to the screen into steps that `page/screen.js` draws.
//!
//! A step is its kind, then x, y, width and height. Numbers are LEB128.
//!
//! - 0 moves pixels up or down, which is all that most of a scroll is. The y that they come from follows.
//! - 1 paints row by row, in runs. A run is its length times 4 plus its kind: 0 leaves pixels as they are, 1 repeats
//!   the last colour, 2 is followed by red, green and blue for each pixel, and 3 copies the row above.
//! - 2 is a JPEG with its length before it, for what looks like a photograph.

use std::collections::HashMap;

use jpeg_encoder::{ColorType, Encoder};

use crate::desktop::{Rect, screen::Picture};

/// Blue, green, red and an unused byte.
type Pixel = [u8; 4];

/// Changes are found and painted in bands of this many rows.
pub const BAND_ROWS: usize = 64;
/// Fewer unchanged pixels than this cost more to skip than to send.
const MIN_SKIPPED_PIXELS: usize = 12;
/// How many rows must have moved by the same distance to count as a scroll.
const SCROLL_ROWS: usize = 16;
/// The room left at each side for a scroll bar, which does not move with the rest.
const SCROLL_BAR: usize = 32;

/// What one viewer shows now.
pub struct ViewerScreen {
    pixels: Vec<Pixel>,
    width: usize,
}

/// A part of a picture: its rows, each of the same length.
struct Patch<'a> {
    x: usize,
    y: usize,
    rows: Vec<&'a [Pixel]>,
}

fn put(out: &mut Vec<u8>, numbers: &[usize]) {
    for mut number in numbers.iter().copied() {
        while number > 0x7f {
            out.push(number as u8 | 0x80);
            number >>= 7;
        }
        out.push(number as u8);
    }
}

pub fn hash(pixels: &[Pixel]) -> u64 {
    use std::hash::BuildHasher;
    foldhash::fast::FixedState::default().hash_one(pixels.as_flattened())
}

/// Paints whole rows with nothing taken from an earlier picture.
pub fn paint_afresh(y: usize, width: usize, pixels: &[Pixel], out: &mut Vec<u8>) {
    Patch { x: 0, y, rows: pixels.chunks(width).collect() }.paint(None, out);
}

impl ViewerScreen {
    /// Makes a black screen, which is what a viewer starts with.
    pub fn new([.., width, height]: Rect) -> Self {
        Self { pixels: vec![[0; 4]; (width * height) as usize], width: width as usize }
    }

    fn row(&self, patch: &Patch, index: usize) -> &[Pixel] {
        &self.pixels[(patch.y + index) * self.width + patch.x..][..patch.rows[index].len()]
    }

    /// Adds the steps that make the viewer show `picture` at a place.
    pub fn update(&mut self, [x, y, ..]: Rect, picture: &Picture, out: &mut Vec<u8>) {
        let rows = picture.pixels.as_chunks().0.chunks(picture.width as usize).collect();
        let Some(changed) = self.changed(&Patch { x: x as usize, y: y as usize, rows }) else { return };
        self.scroll(&changed, out);
        for (index, rows) in changed.rows.chunks(BAND_ROWS).enumerate() {
            let Some(band) = self.changed(&Patch { x: changed.x, y: changed.y + index * BAND_ROWS, rows: rows.into() })
            else {
                continue;
            };
            band.paint(Some(self), out);
            for (index, row) in band.rows.iter().enumerate() {
                self.pixels[(band.y + index) * self.width + band.x..][..row.len()].copy_from_slice(row);
            }
        }
    }

    /// Returns the smallest part of `patch` that holds every difference from the viewer's screen.
    fn changed<'a>(&self, patch: &Patch<'a>) -> Option<Patch<'a>> {
        let differs = |index: &usize| patch.rows[*index] != self.row(patch, *index);
        let top = (0..patch.rows.len()).find(differs)?;
        let bottom = (0..patch.rows.len()).rfind(differs)?;
        let mut left = patch.rows[0].len();
        let mut right = 0;
        for index in (top..=bottom).filter(differs) {
            let new = patch.rows[index];
            let old = self.row(patch, index);
            left = (0..left).find(|x| new[*x] != old[*x]).unwrap_or(left);
            right = (right..new.len()).rfind(|x| new[*x] != old[*x]).map_or(right, |x| x + 1);
        }
        Some(Patch {
            x: patch.x + left,
            y: patch.y + top,
            rows: patch.rows[top..=bottom].iter().map(|row| &row[left..right]).collect(),
        })
    }

    /// Detects a scroll and adds its step. Each row that occurs just once on the viewer's screen votes for how far it
    /// has moved.
    fn scroll(&mut self, patch: &Patch, out: &mut Vec<u8>) {
        let width = patch.rows[0].len();
        let height = patch.rows.len();
        if width < SCROLL_BAR * 4 || height < SCROLL_ROWS * 4 {
            return;
        }
        let middle = SCROLL_BAR..width - SCROLL_BAR;
        let mut places = HashMap::new();
        for index in 0..height {
            places
                .entry(hash(&self.row(patch, index)[middle.clone()]))
                .and_modify(|place| *place = None)
                .or_insert(Some(index));
        }
        let mut votes = HashMap::<isize, Vec<usize>>::new();
        for (index, row) in patch.rows.iter().enumerate() {
            if let Some(Some(was)) = places.get(&hash(&row[middle.clone()])) {
                votes.entry(*was as isize - index as isize).or_default().push(index);
            }
        }
        let best = votes
            .into_iter()
            .filter(|(by, rows)| *by != 0 && rows.len() >= SCROLL_ROWS)
            .max_by_key(|(by, rows)| (rows.len(), *by));
        let Some((by, rows)) = best else { return };
        let to = patch.y + rows[0];
        let count = rows[rows.len() - 1] + 1 - rows[0];
        let from = to.saturating_add_signed(by);
        put(out, &[0, patch.x, to, width, count, from]);
        for step in 0..count {
            let index = if by > 0 { step } else { count - 1 - step };
            let start = (from + index) * self.width + patch.x;
            self.pixels.copy_within(start..start + width, (to + index) * self.width + patch.x);
        }
    }
}

impl Patch<'_> {
    fn paint(&self, viewer_screen: Option<&ViewerScreen>, out: &mut Vec<u8>) {
        let width = self.rows[0].len();
        let height = self.rows.len();
        let start = out.len();
        put(out, &[1, self.x, self.y, width, height]);
        let pixels = self.rows.concat();
        let old = viewer_screen
            .map(|viewer_screen| (0..height).map(|index| viewer_screen.row(self, index)).collect::<Vec<_>>().concat());
        let alike = |a: &[Pixel], b: &[Pixel]| {
            let whole = a.chunks_exact(16).zip(b.chunks_exact(16)).take_while(|(a, b)| a == b).count() * 16;
            whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
        };
        let mut at = 0;
        let mut literals = 0;
        let mut last = None;
        let flush = |out: &mut Vec<u8>, literals: &[Pixel]| {
            if !literals.is_empty() {
                put(out, &[literals.len() << 2 | 2]);
                out.extend(literals.iter().flat_map(|[blue, green, red, _]| [*red, *green, *blue]));
            }
        };
        while at < pixels.len() {
            let rest = &pixels[at..];
            let repeated = if last == Some(rest[0]) { 1 + alike(&rest[1..], rest) } else { 0 };
            let kept = old.as_ref().map_or(0, |old| alike(rest, &old[at..]));
            // The row above is not copied where a viewer may have got it as a JPEG, whose flaws would spread.
            let above = if at >= width && old.is_none() { alike(rest, &pixels[at - width..]) } else { 0 };
            let (length, kind) = match kept.max(above) {
                longest if longest < MIN_SKIPPED_PIXELS + repeated => (repeated, 1),
                longest => (longest, if longest == kept { 0 } else { 3 }),
            };
            if length == 0 {
                last = Some(rest[0]);
                literals += 1;
                at += 1;
                continue;
            }
            flush(out, &pixels[at - std::mem::take(&mut literals)..at]);
            put(out, &[length << 2 | kind]);
            at += length;
        }
        flush(out, &pixels[at - literals..]);

        // Text and widgets are mostly runs, and what is left of them deflates well.
        let mut jpeg = Vec::new();
        if pixels.len() >= 4096
            && out.len() - start > pixels.len() * 3 / 2
            && Encoder::new(&mut jpeg, 80)
                .encode(pixels.as_flattened(), width as u16, height as u16, ColorType::Bgra)
                .is_ok()
        {
            out.truncate(start);
            put(out, &[2, self.x, self.y, width, height, jpeg.len()]);
            out.extend(jpeg);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const WIDTH: usize = 200;
    const HEIGHT: usize = 150;

    fn draw(screen: &mut [Pixel], steps: &[u8]) {
        let bytes = &mut steps.iter().copied().peekable();
        let number = |bytes: &mut dyn Iterator<Item = u8>| {
            let mut number = 0;
            let mut shift = 0;
            while let Some(byte) = bytes.next().inspect(|byte| number |= usize::from(byte & 0x7f) << shift)
                && byte > 0x7f
            {
                shift += 7;
            }
            number
        };
        while bytes.peek().is_some() {
            let [kind, x, y, width, height] = [(); 5].map(|()| number(bytes));
            let place = |at: usize| (y + at / width) * WIDTH + x + at % width;
            if kind == 0 {
                let from = number(bytes);
                let before = screen.to_vec();
                for at in 0..width * height {
                    screen[place(at)] = before[place(at) + from * WIDTH - y * WIDTH];
                }
                continue;
            }
            assert_eq!(kind, 1);
            let mut at = 0;
            let mut last = [0; 4];
            while at < width * height {
                let run = number(bytes);
                for place in (at..at + (run >> 2)).map(place) {
                    if run & 3 == 2 {
                        let [red, green, blue] = [(); 3].map(|()| bytes.next().unwrap());
                        last = [blue, green, red, 0];
                    }
                    screen[place] = [screen[place], last, last, screen[place.saturating_sub(WIDTH)]][run & 3];
                }
                at += run >> 2;
            }
        }
    }

    #[test]
    fn a_viewer_shows_the_screen_after_any_changes_and_a_scroll_costs_little() {
        for seed in 0..20 {
            let mut random = StdRng::seed_from_u64(seed);
            let whole = [0, 0, WIDTH as i32, HEIGHT as i32];
            let mut viewer_screen = ViewerScreen::new(whole);
            let mut screen = vec![[0; 4]; WIDTH * HEIGHT];
            let mut shown = screen.clone();
            for round in 0..8 {
                let rows = random.random_range(1..10) * WIDTH;
                match round % 4 {
                    1 => screen.rotate_left(rows),
                    3 => screen.rotate_right(rows),
                    _ => {
                        for _ in 0..600 {
                            screen[random.random_range(0..WIDTH * HEIGHT - 9)..][..random.random_range(1..9)].fill([
                                random.random(),
                                7,
                                random.random(),
                                0,
                            ]);
                        }
                    }
                }
                let mut steps = Vec::new();
                viewer_screen.update(
                    whole,
                    &Picture { pixels: screen.concat(), width: WIDTH as u32, height: HEIGHT as u32 },
                    &mut steps,
                );
                draw(&mut shown, &steps);
                assert!(shown == screen, "seed {seed}");

                let mut afresh = Vec::new();
                let mut fresh = vec![[9; 4]; WIDTH * HEIGHT];
                paint_afresh(0, WIDTH, &screen, &mut afresh);
                draw(&mut fresh, &afresh);
                assert!(fresh == screen && (round % 2 == 0 || steps.len() < afresh.len() / 4), "seed {seed}");
            }
        }
    }
}
