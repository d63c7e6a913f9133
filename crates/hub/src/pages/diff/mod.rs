//! Reads git's unified diff, and shows a part of it as files and rows.

mod changed_words;
mod files;
mod parse;
mod rows;

pub(super) use self::{
    files::{DiffLinks, DiffView, LineGap, ROWS_AT_FIRST, ROWS_PER_PAGE},
    parse::{DiffFile, DiffRow, parse},
    rows::{displayed, render_lines},
};
