//! The code keeps to the layout in docs/architecture.md.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

// Here `crate::` is the public API, so this compiles only while the command line needs no more.
use flumix::*;
#[allow(dead_code, unreachable_pub)]
#[path = "../src/cli/mod.rs"]
mod cli;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The modules of the page's table, in its order.
fn layout() -> Vec<&'static str> {
    let (_, table) = include_str!("../docs/architecture.md").split_once("## Layout").unwrap();
    let cells = table.lines().filter_map(|row| row.strip_prefix("| ")?.split('|').next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path)),
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

/// The first name of each path that begins with `crate::`, outside comments.
fn imports(code: &str) -> Vec<String> {
    let code: String = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let paths = code.split("crate::").skip(1).flat_map(|path| match path.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').collect(),
        None => vec![path],
    });
    let names = paths.filter_map(|path| words(path.trim()).next().filter(|name| !name.is_empty()));
    names.map(str::to_owned).collect()
}

/// The module that the crate's root takes `name` from, or else `name` itself.
fn home(name: &str) -> &str {
    let exports = include_str!("../src/lib.rs").split("pub use self::").skip(1);
    let mut exports = exports.filter_map(|export| export.split(';').next()?.split_once("::"));
    exports.find(|(_, names)| words(names).any(|it| it == name)).map_or(name, |(module, _)| module)
}

#[test]
fn no_import_points_up_the_layout() {
    let (layout, src) = (layout(), Path::new(ROOT).join("src"));
    let place = |module: &str| {
        let place = layout.iter().position(|known| *known == module);
        place.unwrap_or_else(|| panic!("`{module}` is missing from docs/architecture.md"))
    };
    let (mut seen, mut upward) = (0, Vec::new());
    for file in rust_files(src.clone()) {
        let module = words(file.strip_prefix(&src).unwrap().to_str().unwrap()).next().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = place(module);
        for name in imports(&fs::read_to_string(&file).unwrap()) {
            seen += 1;
            if place(if layout.contains(&&*name) { &name } else { home(&name) }) > own {
                upward.push(format!("{} imports {name}", file.display()));
            }
        }
    }
    assert!(seen > 0 && upward.is_empty(), "{upward:#?}");
}
