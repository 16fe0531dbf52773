//! Sink groups, serializers, dead letters and the `exec` sink.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used)]

mod dead_letters;
mod exec;
mod exec_failures;
mod groups;
mod probe;
mod serializers;
#[path = "../support/mod.rs"]
mod support;

#[test]
fn the_recipes_run_as_they_stand() {
    let blocks = include_str!("../../docs/delivery.md").split("```");
    let recipes = Vec::from_iter(blocks.filter_map(|block| block.strip_prefix("properties")));
    let (base, recipes) = recipes.split_first().unwrap();
    let outputs = ["hello", "hello", "hello", r#"{"headers":{},"body":"hello"}"#, "hello", "HELLO"];
    assert_eq!(recipes.len(), outputs.len());
    for (recipe, output) in recipes.iter().zip(outputs) {
        let key = |line: &str| format!("\n{} =", line.split(" =").next().unwrap());
        let kept = Vec::from_iter(base.lines().filter(|line| !recipe.contains(&key(line))));
        let site = support::Site::new(&kept.join("\n")).and(recipe);
        site.check().succeeded().never_logged("warning");
        site.run_to_end().succeeded();
        assert_eq!(site.lines(), [output], "{recipe}");
    }
}
