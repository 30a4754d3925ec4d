# The boards share no files with you, so the command holds all that it needs, and prints its result.
name: primes
steps:
  count:
    array: 0-99
    run: seq $(({index} * 100000 + 1)) $(({index} * 100000 + 100000)) | factor | awk 'NF == 2' | wc -l
