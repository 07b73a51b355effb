/** Holds a malloc block from the JVM's heap alone. The argument is the library of blocks.c. */
class Holder {
	static long[] ballast = new long[1 << 22];
	static long[] holder = new long[1];

	static native long hold();
	static native void serve();

	public static void main(String[] arguments) {
		System.load(arguments[0]);
		java.util.Arrays.fill(ballast, 1);
		holder[0] = hold();
		serve();
	}
}
