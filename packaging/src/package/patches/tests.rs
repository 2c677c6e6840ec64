use tempfile::TempDir;

use super::review::{State, review};
use super::*;

const LETTERS: &str = "a\nb\nc\nd\ne\nf\ng\nh\n";
const PATCH_TEXT: &str = "Why it is needed.\n--- a/letters\n+++ b/letters\n\
                          @@ -2,6 +2,7 @@\n b\n c\n d\n+new\n e\n f\n g\n";

fn project(letters: &str, series: &str) -> (TempDir, Workspace) {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().to_owned();
    files::write(&root.join("letters"), letters).unwrap();
    files::write(&root.join("patches/series"), series).unwrap();
    files::write(&root.join("patches/new.patch"), PATCH_TEXT).unwrap();
    let workspace = Workspace {
        target_dir: root.join("target"),
        root,
        assume_yes: false,
    };
    (dir, workspace)
}

fn states(workspace: &Workspace, may_refresh: bool) -> Vec<State> {
    review(workspace, &series(&workspace.root).unwrap(), may_refresh).unwrap()
}

#[test]
fn each_state_is_recognised_and_nothing_is_changed() {
    for (letters, expected) in [
        (LETTERS.to_owned(), State::Applies),
        (format!("0\n{LETTERS}"), State::NeedsRefresh),
        (LETTERS.replace('b', "B"), State::NeedsRefresh),
        (LETTERS.replace("d\n", "d\nnew\n"), State::Merged),
        (
            LETTERS.replace("d\n", "d\nnew\n").replace('b', "B"),
            State::Merged,
        ),
        (LETTERS.to_uppercase(), State::Conflicts),
    ] {
        let (_dir, workspace) = project(&letters, "new.patch\n");
        assert_eq!(states(&workspace, false), [expected], "{letters}");
        let read = |name| files::read_text(&workspace.root.join(name)).unwrap();
        assert_eq!(read("patches/new.patch"), PATCH_TEXT);
        assert_eq!(read("letters"), letters);
    }
}

#[test]
fn only_the_families_named_get_a_patch() {
    let (_dir, workspace) = project(LETTERS, "# None.\nnew.patch # only debian, suse\n");
    assert!(patched(&workspace, Family::Fedora).unwrap().is_none());
    let root = patched(&workspace, Family::Suse).unwrap().unwrap().root;
    let letters = files::read_text(&root.join("letters")).unwrap();
    assert!(letters.contains("d\nnew\n"));
}

#[test]
fn a_bad_series_is_refused_by_line() {
    for (text, complaint) in [
        ("\nabsent.patch", "line 2: there is no patches/absent.patch"),
        ("%(id).patch", "must be NAME.patch"),
        ("new.patch # only gentoo", "one or more of debian"),
        ("new.patch\nnew.patch", "listed twice"),
    ] {
        let (_dir, workspace) = project(LETTERS, text);
        let message = format!("{:#}", series(&workspace.root).err().unwrap());
        assert!(message.contains(complaint), "{message}");
    }
}
