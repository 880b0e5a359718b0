# Writes the directory $3 of the revision $2 into $1. Then prints the paths of the working tree
# that no revision has: what git ignores, and submodules. Nothing in the repository changes.
git rev-parse --git-dir > /dev/null
tree=$(git rev-parse --quiet --verify --end-of-options "$2^{tree}") || exit 3

# `git archive` would leave out what has export-ignore, as tests often do. A directory that is newer
# than the revision was empty then.
if tree=$(git rev-parse --quiet --verify "$tree:$3"); then
    GIT_INDEX_FILE=/tmp/index git --work-tree="$1" -c core.sparseCheckout=false -c core.splitIndex=false \
        read-tree --reset -u --no-recurse-submodules "$tree"
fi

cd "./$3"
git ls-files -z --others --ignored --exclude-standard --directory
git ls-files -z --stage | sed -zn 's/^160000 [^\t]*\t//p'
