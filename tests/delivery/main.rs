//! Sink groups, serializers, dead letters and the `exec` sink.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used)]

mod dead_letters;
mod exec;
mod groups;
mod probe;
mod serializers;
#[path = "../support/mod.rs"]
mod support;

#[test]
fn the_recipes_run_as_they_stand() {
    let blocks = include_str!("../../docs/delivery.md").split("```");
    let recipes = Vec::from_iter(blocks.filter_map(|block| block.strip_prefix("properties")));
    let outputs = ["hello", "hello", r#"{"headers":{},"body":"hello"}"#, "hello", "hello"];
    assert_eq!(recipes.len(), outputs.len());
    for (recipe, output) in recipes.into_iter().zip(outputs) {
        let site = support::Site::new(recipe);
        site.check().succeeded().never_logged("warning");
        site.run_to_end().succeeded();
        assert_eq!(site.lines(), [output], "{recipe}");
    }
}
