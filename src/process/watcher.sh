# Kills an agent's commands once the agent is gone, which ends stdin.
# Stdout is the table of their process groups. $1 is how their marks begin, if they have any.
trap '' HUP INT QUIT TERM
exec 3<&1 >/dev/null
while read -r _; do :; done

while read -r group; do
    [ "$group" ] && kill -s KILL -- "-$group"
done <&3

[ "$1" ] || exit
# A process can fork before the signal reaches it, so repeat until nothing changes.
before=none
while found=$(grep -ls "^Max file locks  *$1[0-9]\{6\} " /proc/[0-9]*/limits); [ "$found" != "$before" ]; do
    for path in $found; do
        path=${path%/limits}
        kill -s KILL "${path#/proc/}"
    done
    before=$found
done
