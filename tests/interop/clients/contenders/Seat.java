/** What a recipe guards. All contenders share one process, so an overlap needs no clock to show. */
final class Seat {
    private final String name;
    private Object holder;
    private Object previous;
    private long handovers;

    Seat(String name) {
        this.name = name;
    }

    synchronized void enter(Object contender) {
        if (holder != null) {
            throw new AssertionError(contender + " got " + name + " while " + holder + " held it");
        }
        if (contender != previous) {
            handovers++;
        }
        holder = previous = contender;
    }

    synchronized void leave(Object contender) {
        if (holder == contender) {
            holder = null;
        }
    }

    synchronized long handovers() {
        return handovers;
    }
}
