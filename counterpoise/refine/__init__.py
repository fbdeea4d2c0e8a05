"""`--refine auto`: finding the functions of the covariates that equal means leave out of balance.

formulas     caps, steps, products and indices, with their names
strata       scans of the fitted rows
sample       the rows that the search holds in memory
arm_sample   one arm's part of them
candidates   which formulas are worth a test
stepwise     least squares that features enter and leave
selection    the test that they must pass
search       passes of these over the sample
census       the same test with exact sums, in a table that is larger than the sample
added        the chosen formulas as features
"""
