# Commits the tree in $2 to the branch $1 with the message $3, and prints the commit. With only $1,
# it checks that this can be done. HEAD, the index and the working tree are not touched.
ref=refs/heads/$1
git check-ref-format "$ref" || { echo "that cannot name a branch" >&2; exit 1; }
[ -z "$(git rev-parse --show-prefix)" ] || { echo "the workspace is not the top of its repository" >&2; exit 1; }
GIT_DIR=$(git rev-parse --absolute-git-dir)
export GIT_DIR GIT_INDEX_FILE=/tmp/index
export GIT_AUTHOR_NAME=Coldroom GIT_AUTHOR_EMAIL=coldroom@localhost
export GIT_COMMITTER_NAME=Coldroom GIT_COMMITTER_EMAIL=coldroom@localhost
if git worktree list --porcelain | grep -Fxq "branch $ref"; then
    echo "it is checked out" >&2
    exit 1
fi
[ $# -gt 1 ] || exit 0

parent=$(git rev-parse -q --verify "$ref" || git rev-parse -q --verify HEAD || true)
# A resume may ask for the same commit again.
if [ "$parent" ] && [ "$(git log -1 --format=%B "$parent")" = "$3" ]; then
    echo "$parent"
    exit 0
fi
cd "$2"
git --work-tree=. add --all
commit=$(git commit-tree --no-gpg-sign ${parent:+-p "$parent"} -m "$3" "$(git write-tree)")
# A live git holds a ref's lock for an instant, and only one loop runs in a workspace. So a lock
# that outlasts the wait was left by a git that was killed.
if ! git -c core.filesRefLockTimeout=3000 update-ref "$ref" "$commit" 2>/dev/null; then
    rm -f -- "$(git rev-parse --git-path "$ref.lock")"
    git update-ref "$ref" "$commit"
fi
echo "$commit"
