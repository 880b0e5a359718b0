# Writes the directory $3 of the revision $2 into $1/$3. Then prints the paths of the working tree
# that no revision has: what git ignores, and submodules. Nothing in the repository changes.
common=$(git rev-parse --git-common-dir)
tree=$(git rev-parse --quiet --verify --end-of-options "$2^{tree}") || exit 3

# LFS writes beside its objects, which are read-only here.
storage=$(git config --local lfs.storage || echo lfs)
mkdir /tmp/lfs
ln -s "$(cd "$common"; realpath -m -- "$storage")/objects" /tmp/lfs/objects

# `git archive` would leave out what has export-ignore, as tests often do. The index gets the whole
# tree, for the attributes above the directory. One that is newer than the revision was empty then.
root=$1
in_base() {
    GIT_INDEX_FILE=/tmp/index git --work-tree="$root" --literal-pathspecs -c lfs.storage=/tmp/lfs \
        -c core.sparseCheckout=false -c core.splitIndex=false -c core.hooksPath=/dev/null "$@"
}
in_base read-tree --no-recurse-submodules "$tree"
in_base ls-files -z -- "${3:-.}" > /tmp/files
in_base checkout-index --force -z --stdin < /tmp/files

cd "./$3"
git ls-files -z --others --ignored --exclude-standard --directory
git ls-files -z --stage | sed -zn 's/^160000 [^\t]*\t//p'
