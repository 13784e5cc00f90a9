name: positive
