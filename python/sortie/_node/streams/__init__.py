"""Carries a generator's values from the call that runs it to one reader.

    producer  runs the generator, and keeps each value until the reader has taken it
    reader    `Stream`, in the script or in another call

The reader knows how many values it has had, and a digest of them all. It asks for the next value
on every new connection, and takes that value only if the digest of the values before it is the
same. So a broken connection and a new attempt of the generator are handled alike.
"""

# The kinds of message from a reader. Their number is how many values the reader has taken.
READ = 1  # starts a connection; the data is the reader's token
TAKEN = 2
STOP = 3  # the reader needs nothing more; the script may also send it in place of READ

# The kinds of message from a producer. Their number is how many values came before.
VALUE = 4  # the data is a pickle, then the digest of the values before it, then the digest with it
END = 5  # the data is the digest of all values
RAISED = 6  # the data is the pickle of an errors.Raised
REFUSED = 7  # the stream has another reader

DIGEST_BYTES = 32
NO_VALUES = bytes(DIGEST_BYTES)

#: The generator waits while this many values, or values of this size, have not been taken.
BUFFER_VALUES, BUFFER_BYTES = 128, 64 << 20
