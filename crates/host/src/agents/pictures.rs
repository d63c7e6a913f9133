//! Makes a user's picture fit to show a model.
//!
//! A model's provider refuses a picture that is damaged, too large or wrongly labelled, and then refuses every later turn
//! of that conversation too. So each picture is decoded here first.

use std::{io::Cursor, path::Path};

use agent_client_protocol::v1::schema::{ContentBlock, ImageContent};
use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, metadata::Orientation};
use tokio::sync::Semaphore;

/// Anthropic's limit for a conversation with many pictures. Models scale anything larger down themselves.
const LONGEST_SIDE: u32 = 2000;
/// Every picture is sent again with each call to the model, and a whole request may have 32 MB.
const PICTURE_BYTES: usize = 1_500_000;
/// Enough for a photograph of 64 megapixels.
const DECODED_BYTES: u64 = 256 << 20;

/// Returns the picture in a file as a part of a prompt. A picture that fits is passed on unchanged.
pub(super) async fn as_content(path: &Path) -> Result<ContentBlock> {
    // A decoded photograph is large, so there is one at a time.
    static DECODING: Semaphore = Semaphore::const_new(1);
    let permit = DECODING.acquire().await?;
    let bytes = tokio::fs::read(path).await?;
    let (format, bytes) = tokio::task::spawn_blocking(move || (fit(bytes), permit).0).await??;
    Ok(ContentBlock::Image(ImageContent::new(STANDARD.encode(bytes), format.to_mime_type())))
}

fn fit(bytes: Vec<u8>) -> Result<(ImageFormat, Vec<u8>)> {
    let reader = ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?;
    let format = reader.format().context("it is not a picture")?;
    let mut decoder = reader.into_decoder()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(DECODED_BYTES);
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    let is_too_wide = picture.width().max(picture.height()) > LONGEST_SIDE;
    // OpenAI takes no GIF that moves.
    if !is_too_wide
        && bytes.len() <= PICTURE_BYTES
        && orientation == Orientation::NoTransforms
        && format != ImageFormat::Gif
    {
        return Ok((format, bytes));
    }
    if is_too_wide {
        picture = picture.thumbnail(LONGEST_SIDE, LONGEST_SIDE);
    }
    picture.apply_orientation(orientation);
    let encode = |picture: &DynamicImage, format| {
        let mut encoded = Cursor::new(Vec::new());
        picture.write_to(&mut encoded, format).map(|()| (format, encoded.into_inner()))
    };
    // A screenshot keeps its sharp edges if it can.
    if format != ImageFormat::Jpeg
        && let lossless = encode(&picture.to_rgba8().into(), ImageFormat::Png)?
        && lossless.1.len() <= PICTURE_BYTES
    {
        return Ok(lossless);
    }
    Ok(encode(&picture.into_rgb8().into(), ImageFormat::Jpeg)?)
}

#[cfg(test)]
mod tests {
    use image::{ImageEncoder, RgbImage, codecs::jpeg::JpegEncoder};

    use super::*;

    fn png(width: u32, height: u32) -> Vec<u8> {
        let mut encoded = Cursor::new(Vec::new());
        RgbImage::new(width, height).write_to(&mut encoded, ImageFormat::Png).unwrap();
        encoded.into_inner()
    }

    fn size_after_fitting(bytes: Vec<u8>) -> (u32, u32) {
        image::load_from_memory(&fit(bytes).unwrap().1).unwrap().into_rgb8().dimensions()
    }

    #[test]
    fn a_picture_that_fits_is_unchanged_and_a_larger_one_is_scaled_down() {
        assert_eq!(fit(png(2000, 4)).unwrap(), (ImageFormat::Png, png(2000, 4)));
        assert_eq!(size_after_fitting(png(9000, 18)), (2000, 4));
    }

    #[test]
    fn a_photograph_that_was_taken_upright_is_turned() {
        let turned_right = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        let mut photograph = Vec::new();
        let mut encoder = JpegEncoder::new(&mut photograph);
        encoder.set_exif_metadata(turned_right.into()).unwrap();
        encoder.encode_image(&RgbImage::new(32, 16)).unwrap();
        assert_eq!(size_after_fitting(photograph), (16, 32));
    }

    #[test]
    fn a_picture_that_is_cut_short_is_refused() {
        assert!(fit(png(300, 300)[..60].into()).is_err());
    }
}
