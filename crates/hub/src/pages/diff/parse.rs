//! Reads git's unified diff into files and rows.

#[derive(Debug, Default, PartialEq)]
pub(crate) struct DiffFile<'a> {
    pub path: String,
    /// The path that the file was renamed or copied from.
    pub old_path: Option<String>,
    /// What the header says: new, deleted, renamed, binary or a change of mode.
    pub notes: Vec<String>,
    /// The id of the git object that the file now is. It is empty if only its name or its mode has changed.
    pub object: &'a str,
    pub is_new: bool,
    pub is_deleted: bool,
    pub is_binary: bool,
    pub rows: Vec<DiffRow<'a>>,
    /// Where the file starts among all the diff's rows. Its own header counts as one row.
    pub start: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DiffRow<'a> {
    /// `+`, `-`, a space, or `@` for the start of a hunk and `\` for a remark of git's.
    pub sign: u8,
    /// The line's number in the old file and in the new. Where a file lacks the line, this is its next line's number.
    pub old_number: usize,
    pub new_number: usize,
    pub text: &'a str,
    pub ends_with_crlf: bool,
}

impl DiffRow<'_> {
    pub fn is_in_old_file(&self) -> bool {
        matches!(self.sign, b'-' | b' ')
    }

    pub fn is_in_new_file(&self) -> bool {
        matches!(self.sign, b'+' | b' ')
    }

    pub fn is_a_line(&self) -> bool {
        self.is_in_old_file() || self.is_in_new_file()
    }
}

impl DiffFile<'_> {
    pub fn count(&self, sign: u8) -> usize {
        self.rows.iter().filter(|row| row.sign == sign).count()
    }

    pub fn end(&self) -> usize {
        self.start + 1 + self.rows.len()
    }
}

pub(crate) fn parse(diff: &str) -> Vec<DiffFile<'_>> {
    let mut files = Vec::<DiffFile>::new();
    let mut old_number = 0;
    let mut new_number = 0;
    for line in diff.split_terminator('\n') {
        let ends_with_crlf = line.ends_with('\r');
        let line = line.strip_suffix('\r').unwrap_or(line);
        if let Some(names) = line.strip_prefix("diff --git ") {
            // Both names are the same but for their prefixes, unless a line below says that it was renamed.
            let path = names.get(names.len().div_ceil(2)..).map_or(names.into(), unquoted);
            files.push(DiffFile {
                path: path.strip_prefix("b/").unwrap_or(&path).into(),
                start: files.last().map_or(0, DiffFile::end),
                ..DiffFile::default()
            });
            continue;
        }
        let Some(file) = files.last_mut() else { continue };
        let sign = line.bytes().next().unwrap_or(b' ');
        if sign == b'@' {
            // A side with no lines starts at 0.
            let mut starts = line.split(' ').skip(1).map(|part| part.get(1..)?.split(',').next()?.parse::<u32>().ok());
            old_number = starts.next().flatten().unwrap_or(0).max(1) as usize;
            new_number = starts.next().flatten().unwrap_or(0).max(1) as usize;
            file.rows.push(DiffRow { sign, old_number, new_number, text: line, ends_with_crlf });
        } else if file.rows.is_empty() {
            read_header_line(file, line);
        } else {
            let row = DiffRow { sign, old_number, new_number, text: line.get(1..).unwrap_or_default(), ends_with_crlf };
            old_number += usize::from(row.is_in_old_file());
            new_number += usize::from(row.is_in_new_file());
            file.rows.push(row);
        }
    }
    files
}

fn read_header_line<'a>(file: &mut DiffFile<'a>, line: &'a str) {
    match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["rename" | "copy", "to", path] => file.path = unquoted(path),
        [how @ ("rename" | "copy"), "from", path] => {
            file.notes.push(format!("{how} of {path}"));
            file.old_path = Some(unquoted(path));
        }
        ["new", "file", mode] => {
            file.is_new = true;
            file.notes.push(
                match mode {
                    "mode 120000" => "new link",
                    "mode 100755" => "new, executable",
                    _ => "new",
                }
                .into(),
            );
        }
        ["new", "mode", "100755"] => file.notes.push("mode is now executable".into()),
        ["new", "mode", "100644"] => file.notes.push("mode is no longer executable".into()),
        ["new", "mode", mode] => file.notes.push(format!("mode {mode}")),
        ["deleted", ..] => {
            file.is_deleted = true;
            file.notes.push("deleted".into());
        }
        ["index", objects, ..] => file.object = objects.rsplit('.').next().unwrap_or_default(),
        ["Binary", ..] => file.is_binary = true,
        _ => {}
    }
}

/// Git quotes a name that has a quote, a backslash or a control character. Control characters stay spelled out.
fn unquoted(name: &str) -> String {
    let Some(inner) = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return name.into() };
    inner.split(r"\\").map(|part| part.replace("\\\"", "\"")).collect::<Vec<_>>().join(r"\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_look_like_headers_are_lines() {
        let diff = "diff --git a/a b/c.rs b/a b/c.rs\n--- a/a b/c.rs\t\n+++ b/a b/c.rs\t\n\
                    @@ -7,2 +9 @@ fn f\n--- x\n-diff --git a/y b/y\n+++ y\n\\ No newline\n\
                    diff --git a/old b/new name\nrename from old\nrename to new name\n\
                    diff --git a/한.png b/한.png\nnew file mode 100644\nBinary files differ\n";
        let files = parse(diff);
        assert_eq!(
            files.iter().map(|file| (&*file.path, file.notes.join("; "))).collect::<Vec<_>>(),
            [("a b/c.rs", String::new()), ("new name", "rename of old".into()), ("한.png", "new".into())]
        );
        assert_eq!(
            files[0].rows[1..4]
                .iter()
                .map(|row| (row.sign, row.old_number, row.new_number, row.text))
                .collect::<Vec<_>>(),
            [(b'-', 7, 9, "-- x"), (b'-', 8, 9, "diff --git a/y b/y"), (b'+', 9, 9, "++ y")]
        );
    }
}
