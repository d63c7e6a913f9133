//! The screen's pixels, as PNG.

use std::{fs::File, os::unix::fs::FileExt};

use anyhow::{Result, ensure};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer, images::Image};
use rustix::fs::{MemfdFlags, memfd_create};
use x11rb::{
    connection::Connection,
    protocol::{shm::ConnectionExt, xproto::ImageFormat},
};

use super::{Rect, XDisplay};

/// Memory that the display copies pixels into, which spares sending them through the socket.
pub(super) struct SharedMemory {
    file: File,
    id: u32,
}

/// A picture with four bytes a pixel: blue, green, red, and one unused.
pub struct Picture {
    pub pixels: Vec<u8>,
    pub width: u32,
    pub height: u32,
}

/// Allocates a picture's pixels so that the memory goes back to the system when they are dropped.
fn blank(width: u32, height: u32) -> Vec<u8> {
    // Above 32 MiB, glibc always maps a block by itself. Pages that are not touched cost nothing.
    let bytes = width as usize * height as usize * 4;
    let mut pixels = vec![0; if bytes > 1 << 20 { bytes.max(33 << 20) } else { bytes }];
    pixels.truncate(bytes);
    pixels
}

impl XDisplay {
    /// Returns the part of `rect` that is on the screen, if any.
    pub fn clip(&self, [x, y, width, height]: Rect) -> Option<Rect> {
        let left = x.max(0);
        let top = y.max(0);
        let right = x.saturating_add(width).min(self.screen[2]);
        let bottom = y.saturating_add(height).min(self.screen[3]);
        (right > left && bottom > top).then(|| [left, top, right - left, bottom - top])
    }

    pub fn picture(&self, rect: Rect) -> Result<Picture> {
        let [.., screen_width, screen_height] = self.screen;
        ensure!(
            self.clip(rect) == Some(rect),
            "the region {rect:?} is empty or not all on the screen, which is {screen_width}x{screen_height}"
        );
        let mut slot = self.shared_memory.lock().expect("no panic under the lock");
        let shared_memory = match &*slot {
            Some(shared_memory) => shared_memory,
            None => {
                let file = File::from(memfd_create("screen", MemfdFlags::CLOEXEC)?);
                let id = self.connection.generate_id()?;
                file.set_len(screen_width as u64 * screen_height as u64 * 4)?;
                self.connection.shm_attach_fd(id, file.try_clone()?, false)?.check()?;
                slot.insert(SharedMemory { file, id })
            }
        };
        let [x, y, width, height] = rect;
        let format = ImageFormat::Z_PIXMAP.into();
        self.connection
            .shm_get_image(self.root, x as i16, y as i16, width as u16, height as u16, !0, format, shared_memory.id, 0)?
            .reply()?;
        let mut pixels = blank(width as u32, height as u32);
        shared_memory.file.read_exact_at(&mut pixels, 0)?;
        Ok(Picture { pixels, width: width as u32, height: height as u32 })
    }
}

impl Picture {
    /// Shrinks the picture if its longer side is over `longest`.
    pub fn within(self, longest: u32) -> Result<Self> {
        let side = self.width.max(self.height);
        if side <= longest {
            return Ok(self);
        }
        let width = (self.width * longest / side).max(1);
        let height = (self.height * longest / side).max(1);
        // The picture is resized one direction at a time, or the resizer would keep the step between in a buffer of its
        // own.
        let between = self.width;
        self.resized(between, height)?.resized(width, height)
    }

    fn resized(self, width: u32, height: u32) -> Result<Self> {
        let from = Image::from_vec_u8(self.width, self.height, self.pixels, PixelType::U8x4)?;
        let mut to = Image::from_vec_u8(width, height, blank(width, height), PixelType::U8x4)?;
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Hamming)).use_alpha(false);
        Resizer::new().resize(&from, &mut to, &options)?;
        Ok(Self { pixels: to.into_vec(), width, height })
    }

    pub fn png(mut self) -> Result<Vec<u8>> {
        // The pixels are packed into red, green and blue in place.
        let count = self.pixels.len() / 4;
        for index in 0..count {
            let [blue, green, red, _]: [u8; 4] = self.pixels[index * 4..][..4].try_into()?;
            self.pixels[index * 3..][..3].copy_from_slice(&[red, green, blue]);
        }
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, self.width, self.height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fastest);
        encoder.write_header()?.write_image_data(&self.pixels[..count * 3])?;
        Ok(png)
    }
}
