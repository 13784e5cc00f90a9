name: skewed
