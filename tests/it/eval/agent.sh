# A scripted agent. The task's `answers` and `verdicts` give one word for each loop.
cat >/dev/null
word() { cut -d' ' -f"$COLDROOM_LOOP" "$1"; }
case $COLDROOM_ROLE in
planner)
    echo '{"objective": "answer", "preserve": [], "acceptance": ["it is right"],
           "priorities": [{"title": "one", "instructions": "do it", "done_when": "it is right"}]}' ;;
developer)
    word answers >answer
    [ ! -f develop.sh ] || sh develop.sh >&2
    echo '{"summary": "done"}' ;;
tester)
    list=gap_records
    [ "$(word verdicts)" = pass ] && list=verified_records
    echo '{"'$list'": [{"claim_id": "right", "claim": "it is right",
           "execution_records": [{"type": "command", "run": "test -f answer", "observation": "0"}]}]}' ;;
esac
