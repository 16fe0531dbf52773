//! Runs each recipe as it stands in the manual.

use crate::support::Site;

pub(crate) fn block<'a>(text: &'a str, kind: &str) -> &'a str {
    text.split_once(&format!("```{kind}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn each_recipe_prints_what_the_page_shows() {
    let page = include_str!("../../docs/recipes.md");
    let (start, recipes) = page.split_once("\n## ").unwrap();
    for recipe in recipes.split("\n## ") {
        let added = block(recipe, "properties");
        let is_kept =
            |old: &&str| added.lines().all(|new| new.split('=').next() != old.split('=').next());
        let kept = block(start, "properties").split_inclusive('\n').filter(is_kept);
        let site = Site::new(&kept.collect::<String>()).and(added);
        site.write("sample.log", block(recipe, "log"));
        let shown = site.run("test -f agent.conf sample.log").succeeded().never_logged("warning");
        assert_eq!(shown.stdout, block(recipe, "text"));
        site.run_to_end().succeeded();
        let bodies = shown.stdout.lines().filter_map(|line| line.strip_prefix("  body   "));
        let (mut expected, mut written) = (Vec::from_iter(bodies), site.lines());
        expected.sort_unstable();
        written.sort_unstable();
        assert_eq!(written, expected, "{recipe}");
    }
}
