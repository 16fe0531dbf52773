//! Which paths are wanted, and which folders may hold them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf, absolute};

use globset::{GlobBuilder, GlobMatcher};

use super::{TailDir, positions};
use crate::config::Validator;
use crate::event::BoxError;
use crate::pattern::Pattern;
use crate::source::files::is_archive;
use crate::storage::PathContext;

pub(super) const GLOB: &str = "glob:";

#[derive(Clone)]
pub(super) struct Groups {
    pub(super) all: Vec<Group>,
    excluded: Vec<GlobMatcher>,
    position_file: Option<PathBuf>,
}

#[derive(Clone)]
pub(super) struct Group {
    pub(super) name: String,
    /// The pattern as the config has it.
    pattern: String,
    /// The deepest folder that holds all of its files.
    pub(super) folder: PathBuf,
    pub(super) headers: Vec<(String, String)>,
    files: Files,
}

#[derive(Clone)]
enum Files {
    Regex(Box<Pattern>),
    /// The glob below the folder, and those of the subfolders on the way.
    Glob(GlobMatcher, Vec<GlobMatcher>),
}

fn glob(text: &str) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(text).literal_separator(true).build();
    Ok(glob.map_err(|error| error.kind().to_string())?.compile_matcher())
}

fn parse(text: &str) -> Result<(PathBuf, Files), String> {
    let after_last_slash = |text: &str| text.rfind('/').map_or(0, |slash| slash + 1);
    let (folder, files) = if let Some(text) = text.strip_prefix(GLOB) {
        let literal = text.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
        let (folder, rest) = text.split_at(after_last_slash(literal));
        let ends = rest.match_indices('/').map(|(slash, _)| slash);
        let mut subfolders = Vec::from_iter(ends.filter_map(|end| glob(&rest[..end]).ok()));
        if let Some(at) = rest.find("**") {
            subfolders.push(glob(&rest[..at + 2])?);
        }
        (folder, Files::Glob(glob(rest)?, subfolders))
    } else {
        let (folder, name) = text.split_at(after_last_slash(text));
        let name = Pattern::new(name)
            .map_err(|error| format!("{error}; if this is a glob, put `{GLOB}` before it"))?;
        (folder, Files::Regex(name.into()))
    };
    let folder = absolute(Path::new(".").join(folder)).map_err(|error| error.to_string())?;
    Ok((folder.components().collect(), files))
}

impl Groups {
    pub(super) fn new(settings: &TailDir, validator: &mut Validator<'_>) -> Self {
        let patterns = &settings.patterns.filegroups;
        let names = settings.filegroups.clone();
        if names.is_empty() {
            validator.error("filegroups", "name at least one group");
        }
        for name in patterns.keys().filter(|name| !names.contains(name)) {
            validator.warning(&format!("filegroups.{name}"), "not listed in `filegroups`");
        }
        let mut all = Vec::new();
        for name in names {
            let prefix = format!("{name}.");
            let headers = (settings.headers.iter())
                .filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), value.clone())))
                .collect();
            let pattern = patterns.get(&name).ok_or_else(|| "this key is required".to_owned());
            match pattern.and_then(|pattern| Ok((pattern.clone(), parse(pattern.trim())?))) {
                Ok((pattern, (folder, files))) => {
                    all.push(Group { name, pattern, folder, headers, files })
                }
                Err(message) => _ = validator.error(&format!("filegroups.{name}"), message),
            }
        }
        let anywhere = |text: &String| match text.starts_with('/') {
            true => glob(text),
            false => glob(&format!("**/{text}")),
        };
        let excluded = settings.exclude.iter().map(anywhere).collect::<Result<_, _>>();
        let excluded = excluded.unwrap_or_else(|message| {
            validator.error("exclude", message);
            Vec::new()
        });
        let position_file = settings.position_file.as_ref().and_then(|path| absolute(path).ok());
        Self { all, excluded, position_file }
    }

    /// The first group that wants the file at `path`.
    pub(super) fn find(&mut self, path: &Path) -> Option<usize> {
        let group = self.all.iter_mut().position(|group| group.matches(path))?;
        // A compressed file is a rotated log, whose lines have been sent already.
        let unwanted = is_archive(path)
            || self.position_file.as_ref().is_some_and(|file| positions::is_own(path, file))
            || self.excluded.iter().any(|glob| glob.is_match(path));
        (!unwanted).then_some(group)
    }

    /// Whether wanted files may lie in or below the subfolder at `path`.
    pub(super) fn may_match_below(&self, path: &Path) -> bool {
        self.all.iter().any(|group| match (&group.files, path.strip_prefix(&group.folder)) {
            (Files::Glob(_, subfolders), Ok(below)) => {
                subfolders.iter().any(|it| it.is_match(below))
            }
            _ => false,
        })
    }
}

impl Group {
    /// Tries to open each file that matches in the group's folder itself.
    pub(super) fn probe(mut self) -> Result<String, BoxError> {
        let mut files = 0;
        for entry in std::fs::read_dir(&self.folder).cannot("list", &self.folder)? {
            let path = entry?.path();
            if self.matches(&path) && path.is_file() {
                std::fs::File::open(&path).cannot("read", &path)?;
                files += 1;
            }
        }
        Ok(format!("{files} files in {:?} match and can be read", self.folder))
    }

    /// The warning for a group that matches no file.
    pub(super) fn explain_no_match(&self) -> String {
        let Self { name, folder, .. } = self;
        if Path::new(&self.pattern).is_dir() {
            format!("the group `{name}` names a folder; add `/.*`")
        } else if folder.exists() {
            format!("the group `{name}` matches no file in {folder:?} yet")
        } else {
            format!("the group `{name}` matches no file: there is no folder {folder:?} yet")
        }
    }

    fn matches(&mut self, path: &Path) -> bool {
        let Ok(below) = path.strip_prefix(&self.folder) else { return false };
        let name = below.as_os_str().as_bytes();
        match &mut self.files {
            Files::Regex(pattern) => {
                !name.contains(&b'/') && pattern.matches_whole(name) == Ok(true)
            }
            Files::Glob(glob, _) => glob.is_match(below),
        }
    }
}
