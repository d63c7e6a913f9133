//! A job's output: the newest part of it, addressed by how many bytes came before.

use std::collections::VecDeque;

pub struct OutputLog {
    bytes: VecDeque<u8>,
    capacity: usize,
    /// How many bytes were ever written.
    pub total: u64,
}

impl OutputLog {
    pub fn new(capacity: usize) -> Self {
        Self { bytes: VecDeque::new(), capacity, total: 0 }
    }

    /// Makes a log of `total` bytes, of which `kept` is the end.
    pub fn ending_with(kept: Vec<u8>, total: u64) -> Self {
        Self { capacity: kept.len(), total: total.max(kept.len() as u64), bytes: kept.into() }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.total += chunk.len() as u64;
        let chunk = &chunk[chunk.len().saturating_sub(self.capacity)..];
        self.bytes.drain(..(self.bytes.len() + chunk.len()).saturating_sub(self.capacity));
        self.bytes.extend(chunk);
    }

    pub fn kept(&mut self) -> &[u8] {
        self.bytes.make_contiguous()
    }

    pub fn is_cut(&self) -> bool {
        self.total > self.bytes.len() as u64
    }

    /// Reads up to `limit` bytes from `cursor`, or from the oldest byte that is kept. Returns the start offset, the
    /// text and the end offset.
    pub fn read(&self, cursor: u64, limit: usize, is_finished: bool) -> (u64, String, u64) {
        let oldest = self.total - self.bytes.len() as u64;
        let start = cursor.clamp(oldest, self.total);
        let mut bytes: Vec<u8> = self.bytes.range((start - oldest) as usize..).take(limit.max(4)).copied().collect();
        // A character that was cut in two is left whole for the next read.
        let broken = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let has_more = !is_finished || start + (bytes.len() as u64) < self.total;
        if has_more && str::from_utf8(broken).is_err_and(|error| error.error_len().is_none()) {
            bytes.truncate(bytes.len() - broken.len());
        }
        (start, String::from_utf8_lossy(&bytes).into(), start + bytes.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::OutputLog;

    fn text(random: &mut StdRng) -> String {
        (0..random.random_range(0..200)).map(|_| ['a', '\n', 'é', '한', '🙂'].choose(random).unwrap()).collect()
    }

    #[test]
    fn a_reader_that_keeps_up_gets_the_text_however_it_was_cut() {
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let text = text(&mut random);
            let mut log = OutputLog::new(1000);
            let mut read = String::new();
            let mut cursor = 0;
            for chunk in text.as_bytes().chunks(random.random_range(1..20)) {
                log.push(chunk);
                while let (_, piece, end) = log.read(cursor, random.random_range(0..12), false)
                    && end > cursor
                {
                    read += &piece;
                    cursor = end;
                }
            }
            assert_eq!(read, text, "seed {seed}");
        }
    }

    #[test]
    fn a_full_log_keeps_the_newest_bytes_and_counts_all() {
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let text = text(&mut random);
            let capacity = random.random_range(1..100);
            let mut log = OutputLog::new(capacity);
            let lost = text.len().saturating_sub(capacity);
            for chunk in text.as_bytes().chunks(random.random_range(1..150)) {
                log.push(chunk);
            }
            assert_eq!(log.kept(), &text.as_bytes()[lost..], "seed {seed}");
            let (start, _, end) = log.read(0, capacity, true);
            assert_eq!((start, end, log.is_cut()), (lost as u64, text.len() as u64, lost > 0), "seed {seed}");
        }
    }
}
